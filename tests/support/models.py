"""The cross-check of a model: outputs, input gradients and every parameter's gradient."""

from typing import NamedTuple

import jax
import numpy as np
import torch
from flax import nnx

import jax_impl
import spec
import torch_ref
from jax_impl.naming import leaves_by_path, named_variables
from spec.parity.tolerances import Tolerance
from tests.support.agreement import assert_agree, assert_stable, by_name, largest
from tests.support.dropout import scripted_masks
from torch_ref.tensors import named_parameters


class Case(NamedTuple):
    """A model, the keyword arguments to call it with (floats in float32), and its mode."""

    config: spec.Model
    inputs: dict
    training: bool = False
    seed: int = 0


def check_model(case):
    with jax.enable_x64():
        found = _jax_results(case, "float64")
    truth = _torch_results(case, "float64")
    terms = max(1.0, largest(truth, {k: v for k, v in case.inputs.items() if _is_float(v)} or 0))
    has_hardsigmoid = "hardsigmoid" in repr(case.config)
    assert_agree(
        truth, found, Tolerance.HARDSIGMOID if has_hardsigmoid else Tolerance.FLOAT64, terms
    )
    assert_stable(truth, _torch_results(case, "float32"), _jax_results(case, "float32"), terms)


def _build(side, case, dtype):
    """With each constant tensor made uneven: ones and zeros would hide a swap."""
    model = side.build_model(case.config, case.seed, dtype)
    weights = side.snapshot(model).weights
    for name, (shape, initializer) in case.config.parameters().items():
        if isinstance(initializer, spec.Constant) and not isinstance(case.config, spec.MLP):
            noise = np.random.default_rng(list(name.encode())).standard_normal(shape, np.float32)
            weights[name][...] = np.float32(initializer.val) + noise / 4
    side.restore(spec.Checkpoint(weights), model)
    model.train() if case.training else model.eval()
    return model


def _is_float(value):
    return isinstance(value, np.ndarray) and value.dtype.kind == "f"


def _outputs(output):
    fields = output._asdict() if hasattr(output, "_asdict") else {"": output}
    return {f"output {name}": value for name, value in fields.items() if value is not None}


def _weighed(outputs, convert):
    """One number whose gradient reaches every element of every output."""
    rng = np.random.default_rng(0)
    return sum(
        (outputs[name] * convert(rng.standard_normal(outputs[name].shape, np.float32))).sum()
        for name in sorted(outputs)
    )


def _torch_results(case, dtype):
    model = _build(torch_ref, case, dtype)
    floats = {
        k: torch.tensor(v.astype(dtype), requires_grad=True)
        for k, v in case.inputs.items()
        if _is_float(v)
    }
    others = {
        k: torch.tensor(v) if isinstance(v, np.ndarray) else v for k, v in case.inputs.items()
    }
    with scripted_masks():
        outputs = _outputs(model(**(others | floats)))
    leaves = floats | {min(names): p for names, p in named_parameters(model).items()}
    gradients = torch.autograd.grad(
        _weighed(outputs, torch.as_tensor), list(leaves.values()), materialize_grads=True
    )
    return by_name(
        outputs | {f"gradient of {k}": g for k, g in zip(leaves, gradients, strict=True)}
    )


def _jax_results(case, dtype):
    model = _build(jax_impl, case, dtype)
    graph, params, rest = nnx.split(model, nnx.Param, ...)
    floats = {name: value.astype(dtype) for name, value in case.inputs.items() if _is_float(value)}

    def weighed(params, floats):
        outputs = _outputs(nnx.merge(graph, params, rest, copy=True)(**(case.inputs | floats)))
        return _weighed(outputs, lambda array: array), outputs

    with scripted_masks():
        (of_params, gradients), outputs = jax.jit(jax.grad(weighed, (0, 1), has_aux=True))(
            params, floats
        )
    variables = named_variables(model)
    for path, gradient in leaves_by_path(of_params).items():
        naming = variables[path][1]
        gradients[min(naming.names)] = naming.to_torch(np.asarray(gradient))
    return by_name(outputs | {f"gradient of {name}": g for name, g in gradients.items()})
