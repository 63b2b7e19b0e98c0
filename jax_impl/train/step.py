"""The compiled program: many optimizer steps in one call."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from jax import Array
from jaxtyping import Float, Int, UInt32

import spec
from jax_impl.gradients import Batch, over_stacks
from jax_impl.losses import LossFunction
from jax_impl.naming import Naming, leaves_by_path
from jax_impl.optim.build import TorchState, torch_steps
from jax_impl.optim.clipping import clip_gradients
from jax_impl.optim.scaling import find, loss_scale, with_loss_scale
from jax_impl.train.feed import MOST_STEPS_A_CALL
from jax_impl.train.placement import Placement
from spec.recipe import Clip, Precision


class State(NamedTuple):
    """What a step changes. `others` are the model's buffers and frozen parameters.

    Nothing reads the last step's `gradients`. Keeping them lets the next call use their memory,
    where on a CPU the page faults of fresh memory would cost a tenth of a large step.
    """

    params: nnx.State
    others: nnx.State
    optimizer: optax.OptState
    gradients: nnx.State | None = None


@dataclasses.dataclass(frozen=True)
class Program:
    """All that is compiled in. Two calls of `fit` with equal programs and shapes share one.

    The seed, learning rates and weight decays are arguments instead: see `split_rates`.
    """

    graph: nnx.GraphDef = dataclasses.field(hash=False)  # a module may hold a list
    namings: tuple[tuple[str, Naming], ...]
    trained: frozenset[tuple[Any, ...]]
    loss: spec.Loss | LossFunction
    optimizer: spec.Optimizer | optax.GradientTransformation
    schedule: spec.Schedule | None
    clip: Clip | None
    scaler: spec.GradScaler | None
    precision: Precision | None
    placement: Placement

    def is_trained(self, path: tuple[Any, ...], _: Any) -> bool:
        return path in self.trained

    def transformation(self, rates: Sequence[Any]) -> optax.GradientTransformation:
        if isinstance(self.optimizer, spec.Optimizer):
            optimizer = _with_rates(self.optimizer, iter(rates))
            steps = torch_steps(optimizer, self.schedule, self.clip, dict(self.namings))
        else:
            steps = _adapted(self.optimizer, self.clip)
        return steps if self.scaler is None else with_loss_scale(steps, self.scaler)


@functools.partial(jax.jit, static_argnums=0)
def initial_state(program: Program, rates: Sequence[float], params: nnx.State) -> optax.OptState:
    return program.transformation(rates).init(params)


@functools.partial(jax.jit, static_argnums=0, donate_argnums=1)
def take_steps(
    program: Program,
    state: State,
    streams: nnx.State,
    rates: Sequence[float],
    seed: UInt32[Array, ""],
    first: Int[Array, ""],
    count: Int[Array, ""],
    stacks: tuple[Batch, ...],
) -> tuple[State, Float[Array, " most_steps"]]:
    """Takes `count` steps, the first numbered `first`. Their losses lead the array returned."""
    transformation, placement = program.transformation(rates), program.placement

    def step(index: Int[Array, ""], carry: tuple[State, Array]) -> tuple[State, Array]:
        state, losses = carry
        batches = jax.tree.map(lambda array: array[0 if len(array) == 1 else index], stacks)
        reseeded = _reseeded(streams, seed, first + index)
        model = nnx.merge(program.graph, state.params, state.others, reseeded, copy=True)
        model.train()
        loss, gradients = over_stacks(
            model,
            program.is_trained,
            program.loss,
            placement.constrain(batches, rows_axis=1),
            program.precision,
            loss_scale(state.optimizer),
        )
        gradients = nnx.as_pure(gradients)
        updates, optimizer = transformation.update(gradients, state.optimizer, state.params)
        changed = leaves_by_path(nnx.state(model))
        others = [changed[path] for path in leaves_by_path(state.others)]
        state = State(
            optax.apply_updates(state.params, updates),
            jax.tree.unflatten(jax.tree.structure(state.others), others),
            optimizer,
            None if state.gradients is None else nnx.merge_state(state.gradients, gradients),
        )
        return placement.constrain((state, losses.at[index].set(loss.astype(losses.dtype))), None)

    return jax.lax.fori_loop(0, count, step, (state, jnp.zeros(MOST_STEPS_A_CALL)))


def _reseeded(streams: nnx.State, seed: UInt32[Array, ""], step: Int[Array, ""]) -> nnx.State:
    """The model's random streams as they are at this step, whatever came before it."""
    leaves, structure = jax.tree.flatten(streams)
    if not leaves:
        return streams
    keys = jax.random.split(jax.random.fold_in(jax.random.key(seed), step), len(leaves))
    for position, old in enumerate(leaves):
        if not jnp.issubdtype(old.dtype, jax.dtypes.prng_key):
            leaves[position] = jnp.zeros_like(old)
        else:
            leaves[position] = (
                jax.random.split(keys[position], old.shape) if old.ndim else keys[position]
            )
    return jax.tree.unflatten(structure, leaves)


def _adapted(own: optax.GradientTransformation, clip: Clip | None) -> optax.GradientTransformation:
    """The caller's transformation, after clipping, leaving alone what has no gradient."""

    def update(gradients: nnx.State, state: optax.OptState, params: nnx.State) -> tuple[Any, Any]:
        gradients = clip_gradients(clip, gradients)
        if find(state, TorchState):
            return own.update(gradients, state, params)
        zeros = optax.tree.zeros_like(params)
        updates, state = own.update(nnx.merge_state(zeros, gradients), state, params)
        reached = leaves_by_path(gradients)
        kept = [
            u if path in reached else jnp.zeros_like(u)
            for path, u in leaves_by_path(updates).items()
        ]
        return jax.tree.unflatten(jax.tree.structure(params), kept), state

    return optax.GradientTransformation(own.init, update)


def split_rates(optimizer: spec.Optimizer) -> tuple[spec.Optimizer, list[float]]:
    """The optimizer with each learning rate and weight decay set to 1, and those values."""
    parts: list[spec.Optimizer | spec.Group] = [optimizer, *optimizer.groups]
    rates = [getattr(part, key) for part in parts for key in _rate_names(part)]
    return _with_rates(optimizer, iter([1.0] * len(rates))), [float(rate) for rate in rates]


def _with_rates(optimizer: spec.Optimizer, rates: Iterator[Any]) -> spec.Optimizer:
    def taken(part: spec.Optimizer | spec.Group) -> dict[str, Any]:
        return {key: next(rates) for key in _rate_names(part)}

    own = taken(optimizer)
    groups = tuple(group.model_copy(update=taken(group)) for group in optimizer.groups)
    return optimizer.model_copy(update=own | {"groups": groups})


def _rate_names(part: spec.Optimizer | spec.Group) -> list[str]:
    """A zero stays compiled in, where it costs nothing."""
    return [key for key in ("lr", "weight_decay") if part.settings.get(key)]
