"""Adagrad, Rprop and ASGD, for one parameter at step `t`. `spec.optimizers` has the formulas."""

from typing import NamedTuple

import jax.numpy as jnp
import optax

import spec
from jax_impl.optim.moments import Scalar, Values


class AdagradState(NamedTuple):
    sum: Values


def adagrad(own: spec.Adagrad, t: Scalar) -> optax.GradientTransformation:
    def init(p: Values) -> AdagradState:
        return AdagradState(jnp.full_like(p, own.initial_accumulator_value))

    def update(g: Values, state: AdagradState, _: Values | None) -> tuple[Values, AdagradState]:
        total = state.sum + g * g
        decay = 1 / (1 + (t - 1) * own.lr_decay)
        return decay * g / (jnp.sqrt(total) + own.eps), AdagradState(total)

    return optax.GradientTransformation(init, update)


class RpropState(NamedTuple):
    prev: Values
    step_size: Values


def rprop(own: spec.Rprop, lr: Scalar, t: Scalar) -> optax.GradientTransformation:
    shrink, grow = own.etas

    def init(p: Values) -> RpropState:
        return RpropState(jnp.zeros_like(p), jnp.zeros_like(p))

    def update(g: Values, state: RpropState, _: Values | None) -> tuple[Values, RpropState]:
        agreement = g * state.prev  # as in PyTorch, a product that underflows counts as zero
        size = jnp.where(t == 1, lr, state.step_size)
        size = jnp.select([agreement > 0, agreement < 0], [size * grow, size * shrink], size)
        size = jnp.clip(size, *own.step_sizes)
        g = jnp.where(agreement < 0, 0, g)
        return -jnp.sign(g) * size, RpropState(g, size)

    return optax.GradientTransformation(init, update)


class ASGDState(NamedTuple):
    ax: Values
    eta: Scalar
    averaging: Scalar


def asgd(own: spec.ASGD, lr: Scalar, t: Scalar) -> optax.GradientTransformation:
    def init(p: Values) -> ASGDState:
        return ASGDState(jnp.zeros_like(p), jnp.zeros_like(t), jnp.ones_like(t))

    def update(g: Values, state: ASGDState, p: Values) -> tuple[Values, ASGDState]:
        change = -jnp.where(t == 1, lr, state.eta) * (own.lambd * p + g)
        return change, ASGDState(
            ax=optax.incremental_update(p + change, state.ax, state.averaging),
            eta=lr / (1 + own.lambd * lr * t) ** own.alpha,
            averaging=1 / jnp.maximum(1, t - own.t0),
        )

    return optax.GradientTransformation(init, update)
