"""`snapshot` and `restore`, for any `nnx.Module`."""

import dataclasses

import jax
import numpy as np
import optax
from flax import nnx

import spec
from jax_impl.naming import named_variables
from jax_impl.optim import state as optimizer_state
from jax_impl.optim.build import Description, parameter_namings
from jax_impl.precision import require_dtype
from jax_impl.transfer import device_copy
from spec.matching import Slot, match, refuse_problems
from spec.models.base import config_of
from spec.storage import Tensors


def snapshot(model: nnx.Module, optimizer: nnx.Optimizer | None = None) -> spec.Checkpoint:
    """A copy of the model's weights, and of the optimizer's state, as PyTorch holds them."""
    weights: Tensors = {}
    for variable, naming in named_variables(model).values():
        tensor = np.array(naming.to_torch(np.asarray(variable.get_value())), order="C")
        weights |= dict.fromkeys(naming.names, tensor)
    checkpoint = spec.Checkpoint(weights, config_of(model))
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
    """Loads a checkpoint in place: all of it, or nothing and an error that lists every misfit."""
    if optimizer is None:
        load(checkpoint, model)
        return
    description = optimizer_state.description_of(_state_of(optimizer))
    fresh = optimizer.tx.init(nnx.as_pure(nnx.state(model, optimizer.wrt)))
    set_optimizer_state(optimizer, load(checkpoint, model, fresh, description))


def load(
    checkpoint: spec.Checkpoint,
    model: nnx.Module,
    fresh: optax.OptState = None,
    description: Description | None = None,
) -> optax.OptState:
    """Loads the weights, and gives the `fresh` state of the optimizer described, filled in."""
    variables = {naming: variable for variable, naming in named_variables(model).values()}
    slots = [
        Slot(
            naming.names,
            naming.to_torch(np.broadcast_to(0, variable.shape)).shape,
            np.dtype(variable.dtype),
        )
        for naming, variable in variables.items()
    ]
    found = match(checkpoint, slots, description and type(description.optimizer).__name__)
    if description is not None:
        namings = parameter_namings(model)
        refuse_problems(
            list(optimizer_state.problems(checkpoint, found, fresh, description, namings))
        )
        fresh = optimizer_state.loaded(checkpoint, found, fresh, description, namings)
    for naming, variable in variables.items():
        if naming.names in found.weights:
            require_dtype(variable.dtype)
            variable.set_value(
                device_copy(naming.from_torch(found.weights[naming.names]), variable.dtype)
            )
    return fresh


def set_optimizer_state(optimizer: nnx.Optimizer, state: optax.OptState) -> None:
    variables = jax.tree.leaves(
        optimizer.opt_state, is_leaf=lambda node: isinstance(node, nnx.Variable)
    )
    for variable, value in zip(variables, jax.tree.leaves(state), strict=True):
        variable.set_value(value)


def _state_of(optimizer: nnx.Optimizer) -> optax.OptState:
    if not isinstance(optimizer, nnx.Optimizer):
        raise TypeError(f"optimizer must be an nnx.Optimizer, not {type(optimizer).__name__}")
    return nnx.as_pure(optimizer.opt_state)
