"""`fit` packs texts in JAX and pads them in PyTorch, and takes the same steps."""

import os
import subprocess
import sys

import jax
import numpy as np
import pytest

import jax_impl
import spec
import torch_ref
from tests.bert.common import TINY, padded_texts, token_labels
from tests.support.agreement import assert_agree, assert_identical

ONE_LAYER = TINY.replace(num_hidden_layers=1)
CLASSIFIER = ONE_LAYER.replace(head=spec.SequenceClassification(num_labels=3))
TAGGER = ONE_LAYER.replace(head=spec.TokenClassification(num_labels=3))
NOISY = CLASSIFIER.replace(hidden_dropout_prob=0.1, attention_probs_dropout_prob=0.1)
# Not Adam, which would turn the rounding in the key bias's gradient of zero into steps.
RECIPE = spec.Recipe(
    loss=spec.CrossEntropy(), optimizer=spec.SGD(lr=0.1, weight_decay=0.1), batch_size=12, epochs=2
)
TEXTS = padded_texts(29, 90)
LABELS = np.random.default_rng(0).integers(3, size=29)


def train(side, net, recipe, *arguments, dtype="float64", **options):
    model = side.build_model(net, dtype=dtype)
    history = side.fit(model, recipe, *arguments, **options)
    weights = side.snapshot(model).weights
    flat = np.concatenate([weights[name].ravel() for name in sorted(weights)])
    return {"losses": history.losses, "weights": flat} | history.valid


def check(net, recipe, data, **options):
    theirs, ours = (
        train(side, net, recipe, data, data, **options) for side in (torch_ref, jax_impl)
    )
    assert_agree(theirs, ours)


class Batches:
    """The texts in their order, each batch with its own amount of padding."""

    def __iter__(self):
        for start in range(0, len(LABELS), 12):
            rows, more = slice(start, start + 12), ((0, 0), (0, start))
            yield {name: np.pad(array[rows], more) for name, array in TEXTS.items()}, LABELS[rows]


@pytest.mark.usefixtures("float64")
def test_a_classifier_with_accumulation_class_weights_and_clipping():
    recipe = RECIPE.replace(
        loss=spec.CrossEntropy(weight=(1, 2, 5)),
        accumulate=2,
        clip=spec.ClipNorm(max_norm=0.5),
        metrics=("accuracy",),
    )
    check(CLASSIFIER, recipe, (TEXTS, np.where(np.arange(29) == 4, -100, LABELS)))


@pytest.mark.usefixtures("float64")
def test_token_classification_trains_and_validates():
    check(TAGGER, RECIPE.replace(metrics=("accuracy",)), (TEXTS, token_labels(TEXTS, 3, 0.7)))


@pytest.mark.slow
@pytest.mark.usefixtures("float64")
class TestOtherJobs:
    def test_masked_language_modelling(self):
        labels = token_labels(TEXTS, TINY.vocab_size, 0.15)
        check(TINY.replace(head=spec.MaskedLM()), RECIPE, (TEXTS, labels))

    def test_regression_on_texts_without_padding(self):
        net = TINY.replace(head=spec.SequenceClassification(num_labels=1))
        recipe = RECIPE.replace(loss=spec.MSE(), metrics=("r2",))
        check(net, recipe, (TEXTS["input_ids"], LABELS[:, None] / 2))

    def test_a_loss_that_reads_the_padding(self):
        targets = np.random.default_rng(0).normal(size=(29, 90, 3))
        check(TAGGER, RECIPE.replace(loss=spec.MSE()), (TEXTS, targets))

    def test_a_loss_of_your_own_that_compares_rows(self):
        def loss(output, target):
            return ((output[1:, 0] - output[:-1, 1] - target[1:]) ** 2).mean()

        check(CLASSIFIER, RECIPE.replace(loss=None), (TEXTS, LABELS), loss=loss)

    def test_a_frozen_encoder(self):
        frozen = spec.Group(params="bert.*", frozen=True)
        recipe = RECIPE.replace(optimizer=spec.AdamW(groups=(frozen,)))
        check(CLASSIFIER, recipe, (TEXTS, LABELS))


@pytest.mark.slow
def test_a_resumed_run_with_dropout_ends_bit_for_bit_the_same(tmp_path):
    run, data = (jax_impl, NOISY, RECIPE), (TEXTS, LABELS)
    options = {"dtype": "float32", "checkpoint": tmp_path / "run.safetensors"}
    assert len(train(*run, data, callback=lambda _: True, **options)["losses"]) == 3
    assert_identical(train(*run, data, dtype="float32"), train(*run, data, **options))


def test_a_stream_of_any_widths_takes_the_same_steps_in_the_same_program(compiled):
    run = jax_impl, NOISY, RECIPE.replace(shuffle=False)
    expected = train(*run, (TEXTS, LABELS), dtype="float32")
    compiled.clear()
    assert_identical(expected, train(*run, Batches(), dtype="float32"))
    assert not compiled


@pytest.mark.slow
@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("side", [jax_impl, torch_ref])
def test_a_step_without_any_label_has_no_loss(side):
    labels = token_labels(TEXTS, 3, 0.7)
    labels[12:24] = -100
    with pytest.raises(spec.NonFiniteLossError, match="the loss is nan at step 1"):
        train(side, TAGGER, RECIPE.replace(shuffle=False), (TEXTS, labels))


@pytest.mark.parametrize("side", [jax_impl, torch_ref])
@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (np.full((2, 3), 3), "labels run from 0 to 2"),
        (np.zeros(2, int), r"needs labels of shape \(2, 3\)"),
        (np.full((2, 3, 3), 1 / 3), "must be a label for each token"),
    ],
)
def test_labels_that_are_not_one_class_for_each_token_are_refused(side, labels, message):
    with pytest.raises(ValueError, match=message):
        train(side, TAGGER, RECIPE, (np.ones((2, 3), int), labels), dtype="float32")


def on_four_devices():
    data, mesh = (TEXTS, LABELS), jax.make_mesh((4,), ("rows",))
    one = train(jax_impl, NOISY, RECIPE, data, data)
    assert_agree(one, train(jax_impl, NOISY, RECIPE, data, data, mesh=mesh))
    model = jax_impl.build_model(TAGGER, dtype="float64")
    assert_agree(jax_impl.predict(model, TEXTS), jax_impl.predict(model, TEXTS, mesh=mesh))


@pytest.mark.slow
def test_a_mesh_gives_the_results_of_one_device_with_dropout_too():
    command = f"from {__name__} import on_four_devices; on_four_devices()"
    settings = {"JAX_NUM_CPU_DEVICES": "4", "JAX_ENABLE_X64": "1", "JAX_PLATFORMS": "cpu"}
    subprocess.run([sys.executable, "-c", command], env=os.environ | settings, check=True)
