"""`snapshot` and `restore`, for any `nnx.Module`."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

import spec
from jax_impl.naming import Naming, named_variables
from jax_impl.optim import state as optimizer_state
from jax_impl.optim.build import Description, parameter_namings
from jax_impl.precision import require_dtype
from jax_impl.transfer import device_copy
from spec.matching import Match, Slot, match, refuse_problems
from spec.models.base import config_of
from spec.storage import Tensors

_REAL = ("bool", "integral", "real floating")


def snapshot(model: nnx.Module, optimizer: nnx.Optimizer | None = None) -> spec.Checkpoint:
    """A copy of the model's weights, and of the optimizer's state, as PyTorch holds them.

    Args:
        model: One from `build_model`, or any `nnx.Module`.
        optimizer: One whose transformation holds one from `build_optimizer`, and no other state.

    Raises:
        ValueError: Naming whatever could not be continued from a checkpoint.
    """
    weights: Tensors = {}
    buffers: list[str] = []
    for variable, naming, _ in _tensors(model):
        tensor = np.array(naming.to_torch(np.asarray(variable.get_value())), order="C")
        weights |= dict.fromkeys(naming.names, tensor)
        buffers += () if isinstance(variable, nnx.Param) else naming.names
    checkpoint = spec.Checkpoint(weights, config_of(model), buffers=tuple(buffers))
    if optimizer is None:
        return checkpoint
    state = _state_of(optimizer)
    fields = optimizer_state.read(
        state, optimizer_state.description_of(state), parameter_namings(model)
    )
    return dataclasses.replace(checkpoint, **fields)


def restore(
    checkpoint: spec.Checkpoint, model: nnx.Module, optimizer: nnx.Optimizer | None = None
) -> None:
    """Loads a checkpoint in place: all of it, or nothing and an error that lists every misfit.

    A transformation's settings cannot be changed, so the optimizer must be built with the
    checkpoint's: `build_optimizer(checkpoint.optimizer, schedule, model=model)`.
    """
    if optimizer is None:
        load(checkpoint, model)
        return
    state = _state_of(optimizer)
    description = optimizer_state.description_of(state)
    found = _match(checkpoint, model, state, description)
    if found.settings.keys() - found.state.keys():  # some have yet to take their first step
        state = optimizer.tx.init(nnx.as_pure(nnx.state(model, optimizer.wrt)))
    state = optimizer_state.loaded(checkpoint, found, state, description, parameter_namings(model))
    _load_weights(found, model)
    # One array at a time, so that each old one is freed as its successor is made.
    for variable, value in zip(_variables(optimizer), jax.tree.leaves(state), strict=True):
        variable.set_value(_put(value, variable.get_value()))
    if (step := checkpoint.step) is not None:
        optimizer.step.set_value(_put(np.asarray(step), optimizer.step.get_value()))


def load(
    checkpoint: spec.Checkpoint,
    model: nnx.Module,
    fresh: optax.OptState = None,
    description: Description | None = None,
) -> optax.OptState:
    """Loads the weights, and gives the `fresh` state of the optimizer described, filled in."""
    found = _match(checkpoint, model, fresh, description)
    _load_weights(found, model)
    if description is None:
        return None
    state = optimizer_state.loaded(checkpoint, found, fresh, description, parameter_namings(model))
    return jax.tree.map(_put, state, fresh)


def set_optimizer_state(optimizer: nnx.Optimizer, state: optax.OptState) -> None:
    for variable, value in zip(_variables(optimizer), jax.tree.leaves(state), strict=True):
        variable.set_value(value)


def _match(
    checkpoint: spec.Checkpoint,
    model: nnx.Module,
    state: optax.OptState,
    description: Description | None,
) -> Match:
    slots = []
    for variable, naming, dtype in _tensors(model):
        require_dtype(dtype)
        shape = naming.to_torch(np.broadcast_to(0, variable.shape)).shape
        slots.append(Slot(naming.names, shape, dtype))
    kind = None if description is None else type(description.optimizer).__name__
    found = match(checkpoint, slots, kind)
    if description is not None:
        namings = parameter_namings(model)
        refuse_problems(
            list(optimizer_state.problems(checkpoint, found, state, description, namings))
        )
    return found


def _load_weights(found: Match, model: nnx.Module) -> None:
    for variable, naming, dtype in _tensors(model):
        if naming.names in found.weights:
            array = naming.from_torch(found.weights[naming.names])
            variable.set_value(_put(array, variable.get_value(), dtype))


def _tensors(model: nnx.Module) -> Iterator[tuple[nnx.Variable, Naming, np.dtype]]:
    """Each parameter and buffer, with the type that it is loaded in."""
    variables = named_variables(model).values()
    for variable, naming in variables:
        dtype = getattr(variable.get_value(), "dtype", None)
        if not isinstance(dtype, np.dtype) or not jnp.isdtype(dtype, _REAL):
            raise ValueError(
                f"{naming.names[0]!r} cannot be carried over: it is not an array of real numbers"
            )
    # A stock BatchNorm starts its statistics in float32, whatever its `param_dtype`.
    wide = any(isinstance(v, nnx.Param) and v.dtype == np.float64 for v, _ in variables)
    for variable, naming in variables:
        widened = wide and isinstance(variable, nnx.BatchStat) and variable.dtype == np.float32
        yield variable, naming, np.dtype(np.float64 if widened else variable.dtype)


def _put(array: Any, old: Any, dtype: np.dtype | None = None) -> jax.Array:
    """A copy of the array to take the place of `old`, on the same devices."""
    new = device_copy(array, old.dtype if dtype is None else dtype)
    pinned = isinstance(old, jax.Array) and old.committed
    return jax.device_put(new, old.sharding) if pinned else new


def _variables(optimizer: nnx.Optimizer) -> list[nnx.Variable]:
    return jax.tree.leaves(optimizer.opt_state, is_leaf=lambda node: isinstance(node, nnx.Variable))


def _state_of(optimizer: nnx.Optimizer) -> optax.OptState:
    if not isinstance(optimizer, nnx.Optimizer):
        raise TypeError(f"optimizer must be an nnx.Optimizer, not {type(optimizer).__name__}")
    return nnx.as_pure(optimizer.opt_state)
