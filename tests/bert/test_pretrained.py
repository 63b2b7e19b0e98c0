"""Checkpoints that transformers writes, on both our sides, and ours back in transformers."""

import json
import subprocess
import sys

import jax
import numpy as np
import pytest
import safetensors.torch
import torch
import transformers

import jax_impl
import spec
import torch_ref
from spec.parity.tolerances import Tolerance
from tests.bert.common import TINY, padded_texts, their_model, token_labels
from tests.support.agreement import assert_agree, assert_identical, largest
from tests.support.dropout import scripted_masks

TEXTS = padded_texts(4, 9)
TENSORS = {name: torch.from_numpy(array) for name, array in TEXTS.items()}
REAL = TEXTS["attention_mask"] != 0
KINDS = [
    "BertModel",
    "BertForMaskedLM",
    "BertForSequenceClassification",
    "BertForTokenClassification",
]
each_side = pytest.mark.parametrize("side", [jax_impl, torch_ref], ids=["jax", "torch"])


def results(model):
    """The main output, and the gradient that each parameter gets from it."""
    with scripted_masks():
        output = model(**TENSORS)
    main = output.last_hidden_state if getattr(output, "logits", None) is None else output.logits
    main.sin().sum().backward()
    gradients = {name: p.grad for name, p in model.named_parameters() if p.grad is not None}
    return {"output": main} | gradients


def weights_of(side, folder, *arguments):
    return side.snapshot(side.from_pretrained(folder, *arguments)).weights


def rewrite(folder, change):
    tensors = safetensors.torch.load_file(folder / "model.safetensors")
    changed = {name: tensor.clone() for name, tensor in change(tensors).items()}
    safetensors.torch.save_file(changed, folder / "model.safetensors")


def without(part):
    return lambda tensors: {name: t for name, t in tensors.items() if part not in name}


def configure(folder, **settings):
    file = folder / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | settings))


@pytest.fixture
def folder(tmp_path):
    their_model("BertForPreTraining").save_pretrained(tmp_path)
    return tmp_path


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        *((kind, {}) for kind in KINDS),
        ("BertForMaskedLM", {"tie_word_embeddings": False, "hidden_act": "gelu_new"}),
        ("BertForSequenceClassification", {"num_labels": 1, "classifier_dropout": 0.5}),
        ("BertModel", {"hidden_act": "relu", "layer_norm_eps": 0.1, "pad_token_id": 5}),
    ],
)
def test_the_reference_gives_the_outputs_and_gradients_of_transformers(
    kind, settings, training, tmp_path
):
    theirs = their_model(
        kind, hidden_dropout_prob=0.2, attention_probs_dropout_prob=0.3, **settings
    )
    theirs.save_pretrained(tmp_path)
    ours = torch_ref.from_pretrained(tmp_path, dtype="float64").train(training)
    expected, found = results(theirs.double().train(training)), results(ours)
    if settings.get("tie_word_embeddings") is False:  # transformers has a second, unused bias
        found["cls.predictions.decoder.bias"] = found.pop("cls.predictions.bias")
    assert_agree(expected, found, terms=largest(expected))


def test_hidden_states_and_attention_weights_are_those_of_transformers(tmp_path):
    theirs, extras = their_model("BertModel"), ("hidden_states", "attentions")
    theirs.save_pretrained(tmp_path)
    asked = {f"output_{name}": True for name in extras}
    model = jax_impl.from_pretrained(tmp_path)
    ours = jax.jit(lambda model: model(**TEXTS, **asked))(model)
    expected = theirs(**TENSORS, **asked)
    assert_agree(expected.pooler_output, ours.pooler_output, Tolerance.FLOAT32)
    for name in extras:
        assert_agree(torch.stack(expected[name]), np.stack(getattr(ours, name)), Tolerance.FLOAT32)


def test_the_reference_trains_on_the_loss_that_transformers_computes_for_tokens(tmp_path):
    theirs, labels = their_model("BertForTokenClassification"), token_labels(TEXTS, 2, 0.7)
    theirs.save_pretrained(tmp_path)
    recipe = spec.Recipe(loss=spec.CrossEntropy(), optimizer=spec.SGD())
    [loss] = torch_ref.fit(torch_ref.from_pretrained(tmp_path), recipe, (TEXTS, labels)).losses
    assert_agree(theirs(**TENSORS, labels=torch.tensor(labels)).loss, loss, Tolerance.FLOAT32)


def old_names(tensors):
    return {
        name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): tensor
        for name, tensor in tensors.items()
    } | {"bert.embeddings.position_ids": torch.arange(300)[None]}


def both_tied_names(tensors):
    return tensors | {
        "cls.predictions.decoder.weight": tensors["bert.embeddings.word_embeddings.weight"],
        "cls.predictions.decoder.bias": tensors["cls.predictions.bias"],
    }


def other_tied_name(tensors):
    return without("word_embeddings")(both_tied_names(tensors))


def no_prefix(tensors):
    return {name.removeprefix("bert."): tensor for name, tensor in tensors.items()}


@pytest.mark.parametrize("change", [old_names, both_tied_names, other_tied_name, no_prefix])
@pytest.mark.parametrize("head", [None, "none"])
def test_checkpoints_load_however_their_tensors_are_named(folder, change, head):
    expected = weights_of(torch_ref, folder, head)
    rewrite(folder, change)
    assert_identical(expected, weights_of(jax_impl, folder, head))


@each_side
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_shards_in_half_precision_load_as_float32(side, dtype, tmp_path):
    theirs = their_model("BertModel").to(dtype)
    theirs.save_pretrained(tmp_path, max_shard_size="2KB")
    assert not (tmp_path / "model.safetensors").exists()
    assert_identical(theirs.float().state_dict(), weights_of(side, tmp_path))


def test_a_new_head_is_the_same_on_both_sides_and_dropout_is_off(folder):
    configure(folder, hidden_dropout_prob=0.5)
    head = spec.SequenceClassification(num_labels=3)
    ours, theirs = (side.from_pretrained(folder, head) for side in (jax_impl, torch_ref))
    assert_identical(torch_ref.snapshot(theirs).weights, jax_impl.snapshot(ours).weights)
    assert not theirs.training
    assert ours.dropout.deterministic


@each_side
@pytest.mark.parametrize("part", ["layer.1.output.dense.bias", "pooler.dense.bias", "transform"])
def test_a_missing_tensor_is_named(side, folder, part):
    rewrite(folder, without(part))
    with pytest.raises(ValueError, match=part):
        side.from_pretrained(folder)


@pytest.mark.parametrize(
    "settings",
    [
        {"model_type": "roberta"},
        {"position_embedding_type": "relative_key"},
        {"hidden_act": "mish"},
        {"is_decoder": True},
        {"architectures": ["BertForQuestionAnswering"]},
    ],
    ids=str,
)
def test_what_is_not_supported_is_refused_by_name(folder, settings):
    configure(folder, **settings)
    [value] = settings.values()
    with pytest.raises(ValueError, match=f"{np.ravel(value)[0]}.*not supported"):
        jax_impl.from_pretrained(folder)


def test_a_config_that_does_not_fit_its_tensors_is_refused(folder):
    configure(folder, num_hidden_layers=1)
    with pytest.raises(ValueError, match=r"layer\.1"):
        jax_impl.from_pretrained(folder)


def test_missing_and_damaged_files_are_named(folder):
    file = folder / "model.safetensors"
    file.write_bytes(file.read_bytes()[:-9])
    with pytest.raises(ValueError, match="truncated or damaged"):
        jax_impl.from_pretrained(folder)
    file.unlink()
    with pytest.raises(FileNotFoundError, match=r"no model\.safetensors"):
        jax_impl.from_pretrained(folder)
    with pytest.raises(FileNotFoundError, match="neither a folder nor the name of a model"):
        jax_impl.from_pretrained(str(folder / "typo"))


@each_side
@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (KINDS[0], {"position_embedding_type": "sinusoidal"}),
        (KINDS[1], {"head": spec.MaskedLM()}),
        (KINDS[1], {"head": spec.MaskedLM(), "tie_word_embeddings": False}),
        (KINDS[2], {"head": spec.SequenceClassification(labels=("bad", "good"))}),
        (KINDS[3], {"head": spec.TokenClassification(num_labels=5)}),
    ],
)
def test_transformers_loads_what_is_saved(side, kind, settings, tmp_path):
    config = TINY.replace(**settings)
    side.save_pretrained(side.build_model(config), tmp_path)
    theirs, report = getattr(transformers, kind).from_pretrained(tmp_path, output_loading_info=True)
    assert not report["missing_keys"]
    expected = torch_ref.predict(torch_ref.build_model(config), TEXTS)
    counted = REAL if config.per_token else slice(None)
    assert_agree(expected[counted], theirs(**TENSORS)[0][counted], Tolerance.FLOAT32)
    assert side.from_pretrained(tmp_path).config.head == config.head


@pytest.mark.slow
def test_loading_needs_neither_torch_nor_transformers(folder):
    program = (
        "import sys; sys.modules.update(torch=None, transformers=None); import jax_impl.text;"
        "jax_impl.predict(jax_impl.from_pretrained(sys.argv[1]), [[1, 2]])"
    )
    subprocess.run([sys.executable, "-c", program, folder], check=True)
