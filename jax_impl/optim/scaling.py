"""Loss scaling, with the growth, back-off and skipped steps of `torch.amp.GradScaler`."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from jax import Array
from jaxtyping import Float, Int

import spec


class LossScaleState(NamedTuple):
    scale: Float[Array, ""]
    growth_tracker: Int[Array, ""]
    inner: Any


def loss_scale(optimizer: nnx.Optimizer | optax.OptState) -> Float[Array, ""]:
    """What to multiply the loss by before taking its gradient: 1 if there is no scaler."""
    state = optimizer.opt_state if isinstance(optimizer, nnx.Optimizer) else optimizer
    found = find(state, LossScaleState)
    return nnx.as_pure(found[0].scale) if found else jnp.ones((), jnp.float32)


def find(state: Any, kind: type) -> list[Any]:
    """The nodes of one class anywhere in an Optax state."""
    nodes = jax.tree.leaves(state, is_leaf=lambda node: isinstance(node, kind))
    return [node for node in nodes if isinstance(node, kind)]


def with_loss_scale(
    inner: optax.GradientTransformation, scaler: spec.GradScaler
) -> optax.GradientTransformation:
    """Unscales the gradients for `inner`, and undoes its step if any of them is not finite."""

    def init(params: optax.Params) -> LossScaleState:
        scale = jnp.asarray(scaler.init_scale, jnp.float32)
        return LossScaleState(scale, jnp.zeros((), jnp.int32), inner.init(params))

    def update(
        gradients: optax.Updates, state: LossScaleState, params: optax.Params | None = None
    ) -> tuple[optax.Updates, LossScaleState]:
        finite = jnp.array([jnp.isfinite(g).all() for g in jax.tree.leaves(gradients)]).all()
        gradients = jax.tree.map(lambda g: g * (1 / state.scale).astype(g.dtype), gradients)
        updates, stepped = inner.update(gradients, state.inner, params)

        def is_schedule(node: Any) -> bool:
            return isinstance(node, optax.ScaleByScheduleState)

        # A skipped step still moves the schedule on.
        kept = jax.tree.map(
            lambda new, old: new if is_schedule(new) else jnp.where(finite, new, old),
            stepped,
            state.inner,
            is_leaf=is_schedule,
        )
        good_steps = jnp.where(finite, state.growth_tracker + 1, 0)
        grown = state.scale * scaler.growth_factor
        grows = (good_steps == scaler.growth_interval) & jnp.isfinite(grown)
        scale = jnp.select(
            [grows, finite], [grown, state.scale], state.scale * scaler.backoff_factor
        )
        updates = jax.tree.map(lambda u: jnp.where(finite, u, 0), updates)
        return updates, LossScaleState(scale, good_steps % scaler.growth_interval, kept)

    return optax.GradientTransformation(init, update)
