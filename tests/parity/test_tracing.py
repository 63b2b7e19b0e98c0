"""What a trace records, and what tracing leaves alone."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from flax import nnx
from torch import nn

import jax_impl
import spec
import torch_ref
from spec.parity.recording import cotangent
from spec.parity.tolerances import Tolerance
from tests.parity.ports import carried_over, compared, floats, pair, traces
from tests.support.agreement import assert_agree, assert_identical

X = floats(3, 6, 16)


def test_calls_come_in_order_with_their_tensors():
    reference, port = pair("MLP")
    hidden = reference.fc1(torch.tensor(X))
    for trace in traces(reference, port):
        assert [call.path for call in trace.calls] == ["", "fc1", "norm", "drop", "fc2", "head"]
        assert_identical(X, trace.calls[0].inputs["x"].value)
        assert_agree(hidden, trace.calls[1].outputs[""].value, Tolerance.FLOAT32)


class InPlace(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc, self.relu = nn.Linear(16, 16), nn.ReLU(inplace=True)

    def forward(self, x):
        x *= 2
        y = self.fc(x)
        y += x
        self.relu(y)  # its result is reached only through `y`
        return self.fc(y)


def test_gradients_are_autograds_even_with_changes_in_place():
    model, given = InPlace(), torch.tensor(X)
    trace = torch_ref.trace(model, given)
    assert_identical(X, given)
    x = torch.tensor(X, requires_grad=True)
    model(x.clone()).backward(torch.tensor(cotangent(X.shape)))
    assert_identical(x.grad, trace.calls[0].inputs["x"].gradient)
    assert_identical(model.fc.weight.grad, trace.weights["fc.weight"].gradient)
    assert_identical(model.fc(2 * given), trace.calls[1].outputs[""].value)
    assert trace.calls[2].inputs["input"].value.min() < 0


def test_a_torch_model_is_left_as_it_was():
    model = nn.Sequential(nn.Linear(16, 16), nn.BatchNorm1d(6), nn.Dropout())
    model[0].bias.requires_grad_(False)
    weights, random_state = torch_ref.snapshot(model).weights, torch.get_rng_state()
    with torch.no_grad():
        trace = torch_ref.trace(model, X)
    assert trace.weights["0.weight"].gradient.any()
    assert_identical(weights, torch_ref.snapshot(model).weights)
    assert_identical(random_state, torch.get_rng_state())
    assert [p.requires_grad for p in model.parameters()] == [True, False, True, True]
    assert all(p.grad is None for p in model.parameters())
    assert all(layer.training and "forward" not in vars(layer) for layer in model.modules())


def test_a_torch_model_that_raises_is_left_as_it_was():
    model = pair("MLP")[0]
    parameters = list(model.parameters())
    with pytest.raises(RuntimeError, match="shapes cannot be multiplied"):
        torch_ref.trace(model, X[..., :3])
    assert "forward" not in vars(model.fc1)
    assert all(old is new for old, new in zip(parameters, model.parameters(), strict=True))


@pytest.mark.parametrize("name", ["MLP", "ConvNet"])
def test_a_flax_model_is_left_as_it_was(name):
    reference, port = pair(name)
    port.train()
    state = nnx.state(port, nnx.Not(nnx.RngKey))
    before, graph = [np.array(leaf) for leaf in jax.tree.leaves(state)], nnx.graphdef(port)
    traces(reference, port)
    after = jax.tree.leaves(nnx.state(port, nnx.Not(nnx.RngKey)))
    assert_identical(dict(enumerate(before)), dict(enumerate(after)))
    assert nnx.graphdef(port) == graph
    assert type(port.head) is nnx.Linear


class TorchTwice(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(16, 16)

    def forward(self, batch, *, gain):
        first = self.fc(batch["x"])
        return {"first": first, "rest": (self.fc(gain * first), None)}


class FlaxTwice(nnx.Module):
    def __init__(self, mistake=1):
        self.fc, self.mistake = nnx.Linear(16, 16, rngs=nnx.Rngs(0)), mistake

    def __call__(self, batch, *, gain):
        first = self.fc(batch["x"])
        return {"rest": (self.fc(self.mistake * gain * first), None), "first": first}


def test_keywords_nested_tensors_and_a_layer_called_twice():
    compared(*carried_over(TorchTwice(), FlaxTwice()), {"x": X}, gain=3.0).assert_ok()
    report = compared(*carried_over(TorchTwice(), FlaxTwice(2)), {"x": X}, gain=3.0)
    assert (report.first_divergence, report.cause) == ("fc", spec.Cause.SCALE)
    assert "call 2 of 2" in report.summary


def test_a_mapping_is_spread_over_the_arguments():
    model = pair("Transformer")[0]
    trace = torch_ref.trace(model, {"mask": np.ones((1, 2), bool), "ids": [[1, 2]]})
    assert list(trace.calls[0].inputs) == ["ids", "mask"]


def test_tied_weights_are_one_record():
    for trace in traces(*pair("Transformer")):
        assert trace.weights["head.weight"] is trace.weights["embed.weight"]


def test_the_cotangent_follows_a_change_of_layout():
    assert_identical(cotangent((2, 3, 4, 4)).transpose(0, 2, 3, 1), cotangent((2, 4, 4, 3)))


def test_a_trace_survives_its_file(tmp_path):
    both = traces(*pair("ConvNet", "eps"))
    for name, trace in zip("ab", both, strict=True):
        trace.save(tmp_path / name)
    loaded = [spec.Trace.load(tmp_path / name) for name in "ab"]
    assert spec.compare(*loaded) == spec.compare(*both)


def test_a_model_of_the_other_framework_is_refused():
    reference, port = pair("MLP")
    with pytest.raises(TypeError, match=r"must be a torch\.nn\.Module"):
        torch_ref.trace(port, X)
    with pytest.raises(TypeError, match=r"must be an nnx\.Module"):
        jax_impl.trace(reference, jnp.asarray(X))


def test_a_compiled_model_is_traced_layer_by_layer():
    model, x = nn.Sequential(nn.Linear(16, 16), nn.Tanh()), floats(3, 16)
    expected = torch_ref.trace(model, x)
    model.compile(backend="eager")
    report = spec.compare(expected, torch_ref.trace(model, x))
    assert (report.ok, report.only_in_reference) == (True, ())
