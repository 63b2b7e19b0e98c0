"""Slips in calling or saving a BERT that would otherwise pass unseen."""

import numpy as np
import pytest
import torch
import transformers

import jax_impl
import spec
import torch_ref
from spec.parity.tolerances import Tolerance
from tests.bert.common import TINY, padded_texts, their_model
from tests.support.agreement import assert_agree

TEXTS = padded_texts(4, 9)
CLASSIFIER = TINY.replace(num_hidden_layers=1, head=spec.SequenceClassification())
each_side = pytest.mark.parametrize(
    ("side", "convert"), [(jax_impl, np.asarray), (torch_ref, torch.tensor)], ids=["jax", "torch"]
)


@each_side
def test_an_additive_mask_is_refused(side, convert):
    additive = (1 - TEXTS["attention_mask"]) * -1e4
    with pytest.raises(ValueError, match="1 for a real token"):
        side.build_model(CLASSIFIER)(convert(TEXTS["input_ids"]), convert(additive))


@each_side
def test_a_boolean_bias_is_refused(side, convert):
    attention = side.build_model(TINY.layer.attention)
    states, bias = np.ones((1, 3, 8), np.float32), np.ones((1, 1, 3, 3), bool)
    with pytest.raises(ValueError, match="pass booleans as attention_mask"):
        attention(convert(states), None, convert(bias))
    with pytest.raises(ValueError, match="pass booleans as attention_mask"):
        side.predict(attention, {"hidden_states": states, "bias": bias})


def test_a_call_takes_lists_and_pytorchs_tensors():
    ids, mask = TEXTS["input_ids"], TEXTS["attention_mask"]
    found = jax_impl.build_model(CLASSIFIER)(ids.tolist(), torch.tensor(mask)).logits
    expected = torch_ref.predict(torch_ref.build_model(CLASSIFIER), (ids, mask))
    assert_agree(expected, found, Tolerance.FLOAT32)


def test_an_mlp_as_the_classifier_gets_whole_rows():
    model = jax_impl.build_model(CLASSIFIER)
    model.classifier = jax_impl.build_model(spec.MLP(sizes=(8, 4, 2)))
    assert jax_impl.predict(model, TEXTS).shape == (4, 2)


def test_labels_give_their_own_number_and_belong_to_the_head(tmp_path):
    assert spec.TokenClassification(labels=("a", "b", "c")).num_labels == 3
    with pytest.raises(ValueError, match="'num_labels'; give it to head="):
        jax_impl.from_pretrained(tmp_path, num_labels=3)


def test_a_changed_model_is_not_saved_as_its_config(tmp_path):
    model = torch_ref.build_model(TINY)
    del model.encoder.layer[1]
    with pytest.raises(ValueError, match=r"no longer matches its config.*layer\.1"):
        torch_ref.save_pretrained(model, tmp_path)
    assert not list(tmp_path.iterdir())


def test_saving_over_links_leaves_the_files_that_they_lead_to(tmp_path):
    cache, folder = tmp_path / "cache", tmp_path / "links"
    torch_ref.save_pretrained(torch_ref.build_model(TINY), cache)
    before = {file: file.read_bytes() for file in cache.iterdir()}
    folder.mkdir()
    for file in before:
        (folder / file.name).symlink_to(file)
    torch_ref.save_pretrained(torch_ref.build_model(CLASSIFIER), folder)
    assert {file: file.read_bytes() for file in cache.iterdir()} == before
    assert torch_ref.from_pretrained(folder).config == CLASSIFIER


def test_how_logits_become_scores_survives_loading_and_saving(tmp_path):
    identity, problem = "torch.nn.modules.linear.Identity", "multi_label_classification"
    their_model(
        "BertForSequenceClassification",
        problem_type=problem,
        sbert_ce_default_activation_function=identity,
    ).save_pretrained(tmp_path / "theirs")
    jax_impl.save_pretrained(jax_impl.from_pretrained(tmp_path / "theirs"), tmp_path / "ours")
    config = transformers.AutoConfig.from_pretrained(tmp_path / "ours")
    assert config.problem_type == problem
    assert config.sentence_transformers == {"activation_fn": identity}
