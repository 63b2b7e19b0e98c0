"""Ports that are built differently from their references."""

import numpy as np
import pytest
import torch
from flax import nnx
from torch import nn

import jax_impl
import spec
import torch_ref
from spec import Cause
from tests.parity.ports import carried_over, compared, floats, pair, tokens

X = floats(3, 6, 16)


def linear(inputs=16, outputs=16):
    return nnx.Linear(inputs, outputs, rngs=nnx.Rngs(0))


class Named(nnx.Module):
    def __init__(self):
        self.first, self.second = linear(), linear(16, 4)

    def __call__(self, x):
        return self.second(nnx.tanh(self.first(x)))


def test_other_names_need_a_map_which_the_report_suggests():
    names = {"0": "first", "2": "second"}
    reference = nn.Sequential(nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 4))
    models = carried_over(reference, Named(), names)
    without = compared(*models, X)
    assert not without.ok
    assert without.only_in_candidate == ("first", "second")
    assert f"rename={names}" in without.notes[0]
    report = compared(*models, X, rename=names)
    assert (report.ok, report.only_in_reference, report.only_in_candidate) == (True, ("1",), ())
    with pytest.raises(ValueError, match="'7' matches no name"):
        compared(*models, X, rename={"7": "first"})


def test_a_function_in_place_of_a_layer_is_blamed_at_the_next():
    reference = nn.Sequential(nn.Linear(16, 16), nn.GELU(), nn.Linear(16, 4))
    report = compared(
        *carried_over(reference, nnx.Sequential(linear(), nnx.gelu, linear(16, 4))), X
    )
    assert (report.first_divergence, report.cause) == ("2", Cause.GELU)


def test_images_reshaped_rather_than_transposed():
    (reference, port), x = pair("ConvNet"), floats(3, 3, 8, 8)
    own = torch_ref.trace(reference, x)
    for wrong in (x.reshape(3, 8, 8, 3), x.transpose(0, 3, 2, 1)):
        report = spec.compare(own, jax_impl.trace(port, wrong))
        assert (report.first_divergence, report.cause) == ("", Cause.PERMUTED)


def test_different_inputs_are_not_blamed_on_a_layer():
    model = pair("MLP")[0]
    report = spec.compare(torch_ref.trace(model, X), torch_ref.trace(model, X + 1))
    assert (report.first_divergence, report.cause) == ("", Cause.INPUTS)


class Returning(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


@pytest.mark.parametrize(
    ("own", "theirs"),
    [
        pytest.param(lambda x: None, lambda x: None, id="nothing"),
        pytest.param(lambda x: x[:0], lambda x: x[:0], id="empty"),
        pytest.param(torch.log, torch.log, id="NaN on both sides"),
        pytest.param(lambda x: (x, -x), lambda x: x, id="an output missing"),
        pytest.param(lambda x: x, lambda x: x.flatten(1), id="another shape"),
        pytest.param(lambda x: x, lambda x: x.flip(-1), id="another order"),
        pytest.param(lambda x: x[..., :6], lambda x: x[..., :6].mT, id="transposed"),
        pytest.param(lambda x: x.argmax(-1), lambda x: x.argmin(-1), id="integers"),
    ],
)
def test_these_outputs_are_never_ok(own, theirs):
    assert not spec.compare(*(torch_ref.trace(Returning(f), X) for f in (own, theirs))).ok


def test_a_slope_at_a_kink_shows_only_backward():
    x = np.where(X > 1, 0, X)
    sides = (torch.relu, lambda x: torch.maximum(x, torch.zeros(())))
    report = spec.compare(*(torch_ref.trace(Returning(f), x) for f in sides))
    assert report.cause == Cause.KINK


def test_padding_idx_shows_only_backward():
    models = carried_over(nn.Embedding(16, 16, padding_idx=3), nnx.Embed(16, 16, rngs=nnx.Rngs(0)))
    report = compared(*models, np.arange(18).reshape(3, 6) % 16)
    assert (report.cause, "Row 3" in report.evidence) == (Cause.STOPPED_GRADIENT, True)


class TorchAttending(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention = nn.MultiheadAttention(16, 2, batch_first=True)

    def forward(self, x, mask):
        return self.attention(x, x, x, key_padding_mask=~mask)[0]


class FlaxAttending(nnx.Module):
    def __init__(self, weights, inverted):
        self.attention = nnx.MultiHeadAttention(2, 16, decode=False, rngs=nnx.Rngs(0))
        self.inverted = inverted
        matrices = [*np.split(weights["in_proj_weight"], 3), weights["out_proj.weight"]]
        for name, matrix in zip(("query", "key", "value", "out"), matrices, strict=True):
            kernel = getattr(self.attention, name).kernel
            kernel[...] = matrix.T.reshape(kernel.shape)

    def __call__(self, x, mask):
        return self.attention(x, mask=(mask ^ self.inverted)[:, None, None])


def test_the_two_stock_attentions_compare():
    reference, mask = TorchAttending(), tokens()[1]
    weights = torch_ref.snapshot(reference.attention).weights
    right = compared(reference, FlaxAttending(weights, False), X, mask)
    right.assert_ok()
    assert "gradient of key.weight" in [row.what for row in right.rows]
    wrong = compared(reference, FlaxAttending(weights, True), X, mask)
    assert (wrong.first_divergence, wrong.cause) == ("attention", Cause.INVERTED_MASK)


class TorchRecurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn = nn.LSTM(16, 4, batch_first=True)

    def forward(self, x):
        return self.rnn(x)[0]


class FlaxRecurrent(nnx.Module):
    def __init__(self, weights):
        cell = nnx.OptimizedLSTMCell(16, 4, rngs=nnx.Rngs(0))
        cell.dense_i.kernel[...] = weights["weight_ih_l0"].T
        cell.dense_h.kernel[...] = weights["weight_hh_l0"].T
        cell.dense_h.bias[...] = weights["bias_ih_l0"] + weights["bias_hh_l0"]
        self.rnn = nnx.RNN(cell)

    def __call__(self, x):
        return self.rnn(x)


def test_a_scanned_layer_is_compared_whole_and_its_weights_are_listed():
    reference = TorchRecurrent()
    port = FlaxRecurrent(torch_ref.snapshot(reference.rnn).weights)
    report = compared(reference, port, X)
    report.assert_ok()
    assert "rnn.weight_hh_l0" in report.only_in_reference
    reference.rnn.bias_hh_l0.data += 0.01
    assert compared(reference, port, X).first_divergence == "rnn"
