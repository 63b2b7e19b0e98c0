"""transformers' own `BertModel` against ours, with the published bert-base weights."""

import pytest
import transformers

import jax_impl
import spec
import torch_ref

NAME = "google-bert/bert-base-uncased"


@pytest.mark.slow
def test_ours_is_ok_until_a_mistake_is_planted_in_layer_7():
    tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
    batch = tokenizer(["A port should give its reference's numbers.", "So it does."], padding=True)
    own = torch_ref.trace(transformers.BertModel.from_pretrained(NAME), batch)
    port = jax_impl.from_pretrained(NAME, head="none")
    spec.compare(own, jax_impl.trace(port, batch)).assert_ok()
    port.encoder.layer[7].output.LayerNorm.epsilon = 1e-5
    report = spec.compare(own, jax_impl.trace(port, batch))
    assert report.first_divergence == "encoder.layer.7.output.LayerNorm"
    assert report.cause == spec.Cause.EPS
