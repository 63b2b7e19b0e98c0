"""Planted mistakes: each is placed at its layer, with its cause."""

import jax.numpy as jnp
import pytest

import spec
from spec import Cause
from tests.parity.ports import pair, traces


def changed(path, function):
    def change(port):
        layer, name = path.split(".")
        variable = getattr(getattr(port, layer), name)
        variable[...] = function(variable[...])

    return change


CHANGES = {
    "transposed": changed("fc2.kernel", jnp.transpose),
    "bias not loaded": changed("fc2.bias", jnp.zeros_like),
    "rounded": changed("fc2.kernel", lambda w: w.astype("float16").astype("float32")),
    "window transposed": changed("conv2.kernel", lambda w: w.swapaxes(0, 1)),
    "variance not loaded": changed("bn2.var", jnp.ones_like),
    "training": lambda port: port.train(),
}
FORWARD = [
    ("MLP", "transposed", "fc2", Cause.TRANSPOSED),
    ("MLP", "bias not loaded", "fc2", Cause.WEIGHTS),
    ("MLP", "rounded", "fc2", Cause.PRECISION),
    ("MLP", "bfloat16", "fc2", Cause.PRECISION),
    ("MLP", "gelu", "drop", Cause.GELU),
    ("MLP", "eps", "norm", Cause.EPS),
    ("MLP", "training", "drop", Cause.DROPOUT),
    ("MLP", "no residual", "head", Cause.RESIDUAL),
    ("MLP", "scale", "head", Cause.SCALE),
    ("MLP", "nan", "head", Cause.NOT_FINITE),
    ("MLP", "softsign", "head", None),
    ("ConvNet", "window transposed", "conv2", Cause.TRANSPOSED),
    ("ConvNet", "variance not loaded", "bn2", Cause.WEIGHTS),
    ("ConvNet", "training", "bn1", Cause.STATISTICS),
    ("ConvNet", "eps", "bn2", Cause.EPS),
    ("ConvNet", "flatten", "head", Cause.PERMUTED),
    ("ConvNet", "padding", "conv2", None),
    ("Transformer", "inverted", "blocks.1.attention.out", Cause.INVERTED_MASK),
    ("Transformer", "no mask", "blocks.1.attention.out", Cause.IGNORED_MASK),
    ("Transformer", "unscaled", "blocks.1.attention.out", Cause.SCALE),
    ("Transformer", "heads", "blocks.1.attention.out", Cause.HEADS),
    ("Transformer", "merge", "blocks.1.attention.out", Cause.PERMUTED),
    ("Transformer", "no residual", "blocks.1.norm2", Cause.RESIDUAL),
    ("Transformer", "normed residual", "blocks.1.norm2", Cause.RESIDUAL),
    ("Transformer", "skipped", "blocks.1.attention", Cause.MISWIRED),
    ("Transformer", "eps", "blocks.1.norm2", Cause.EPS),
    ("Transformer", "gelu", "blocks.1.down", Cause.GELU),
]
BACKWARD = [
    ("MLP", "stop_gradient", "fc2", Cause.STOPPED_GRADIENT),
    ("MLP", "halved gradient", "fc2", Cause.SCALE),
    ("MLP", "nan gradient", "fc2", Cause.NOT_FINITE),
    ("Transformer", "untied", "head", Cause.TIED),
]


def report_on(model, mistake, seed=0):
    reference, port = pair(model, mistake, seed)
    if mistake in CHANGES:
        CHANGES[mistake](port)
    return spec.compare(*traces(reference, port, seed))


@pytest.mark.parametrize("model", ["MLP", "ConvNet", "Transformer"])
def test_without_a_mistake_the_port_agrees(model):
    report = report_on(model, "")
    report.assert_ok()
    assert report.first_divergence is None
    assert report.only_in_reference == report.only_in_candidate == ()


@pytest.mark.parametrize("planted", FORWARD + BACKWARD, ids=lambda row: f"{row[0]}, {row[1]}")
def test_a_mistake_is_placed_and_explained(planted):
    model, mistake, layer, cause = planted
    report = report_on(model, mistake)
    assert (report.ok, report.first_divergence, report.cause) == (False, layer, cause), report
    assert ("forward pass" if planted in FORWARD else "backward pass") in report.summary
    assert cause or "None of the known causes fits" in report.evidence


def test_a_mistake_between_layers_is_said_to_lie_before_the_next():
    summary = report_on("Transformer", "gelu").summary
    assert "The cause lies just before it, in the code of 'blocks.1'." in summary
