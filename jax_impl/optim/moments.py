"""The Adam family, for one parameter at its step `t`. `spec.optimizers` has the formulas.

Optax's own versions raise a float32 β to the power t, which costs up to three digits.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
import optax
from jax import Array
from jaxtyping import Float

import spec

Values = Float[Array, "*shape"]
Scalar = Float[Array, ""]


class MomentState(NamedTuple):
    """Fields carry PyTorch's names. Each optimizer leaves the ones it does not keep as None."""

    exp_avg: Values
    exp_avg_sq: Values | None = None
    max_exp_avg_sq: Values | None = None
    exp_inf: Values | None = None
    mu_product: Scalar | None = None


def adam(own: spec.Adam | spec.AdamW, t: Scalar) -> optax.GradientTransformation:
    def init(p: Values) -> MomentState:
        return _start(p)._replace(max_exp_avg_sq=jnp.zeros_like(p) if own.amsgrad else None)

    def update(g: Values, state: MomentState, _: Values | None) -> tuple[Values, MomentState]:
        m, v = _averages(g, state, own.betas)
        state = state._replace(exp_avg=m, exp_avg_sq=v)
        if state.max_exp_avg_sq is not None:
            v = jnp.maximum(v, state.max_exp_avg_sq)
            state = state._replace(max_exp_avg_sq=v)
        # One division an element: the rest is folded into scalars.
        root = jnp.sqrt(_correction(own.betas[1], t))
        return root / _correction(own.betas[0], t) * m / (jnp.sqrt(v) + own.eps * root), state

    return optax.GradientTransformation(init, update)


def adamax(own: spec.Adamax, t: Scalar) -> optax.GradientTransformation:
    def init(p: Values) -> MomentState:
        return MomentState(jnp.zeros_like(p), exp_inf=jnp.zeros_like(p))

    def update(g: Values, state: MomentState, _: Values | None) -> tuple[Values, MomentState]:
        m = optax.tree.update_moment(g, state.exp_avg, own.betas[0], 1)
        u = optax.tree.update_infinity_moment(g, state.exp_inf, own.betas[1], own.eps)
        return 1 / _correction(own.betas[0], t) * m / u, MomentState(m, exp_inf=u)

    return optax.GradientTransformation(init, update)


def nadam(own: spec.NAdam, t: Scalar) -> optax.GradientTransformation:
    def init(p: Values) -> MomentState:
        return _start(p)._replace(mu_product=jnp.ones_like(t))

    def momentum(step: Scalar) -> Scalar:
        return own.betas[0] * (1 - jnp.exp(step * (own.momentum_decay * math.log(0.96))) / 2)

    def update(g: Values, state: MomentState, _: Values | None) -> tuple[Values, MomentState]:
        m, v = _averages(g, state, own.betas)
        mu, mu_next = momentum(t), momentum(t + 1)
        assert state.mu_product is not None
        product = mu * state.mu_product
        ahead = mu_next / (1 - product * mu_next) * m + (1 - mu) / (1 - product) * g
        root = jnp.sqrt(_correction(own.betas[1], t))
        return root * ahead / (jnp.sqrt(v) + own.eps * root), MomentState(m, v, mu_product=product)

    return optax.GradientTransformation(init, update)


def radam(own: spec.RAdam, t: Scalar) -> optax.GradientTransformation:
    beta1, beta2 = own.betas
    limit = 2 / (1 - beta2) - 1

    def update(g: Values, state: MomentState, _: Values | None) -> tuple[Values, MomentState]:
        m, v = _averages(g, state, own.betas)
        n = _average_length(beta2, limit, t)
        rectifier = jnp.sqrt((n - 4) * (n - 2) * limit / ((limit - 4) * (limit - 2) * n))
        adaptive = rectifier * jnp.sqrt(_correction(beta2, t)) / (jnp.sqrt(v) + own.eps)
        return 1 / _correction(beta1, t) * m * jnp.where(n > 5, adaptive, 1), MomentState(m, v)

    return optax.GradientTransformation(_start, update)


def _average_length(beta: float, limit: float, t: Scalar) -> Scalar:
    """RAdam's n(t), a small difference of two numbers near 2 / (1 - β)."""
    if t.dtype == jnp.float64 or beta == 0:
        return limit - 2 * t * beta**t / (1 - beta**t)
    # float32 would misplace the step where n passes 5, so early steps use a series.
    rate = -math.log(beta) / 2
    y = rate * t
    series = t + rate / 3 - rate**3 / 45 - t * (y / 3 - y**3 / 45)
    return jnp.where(y < 0.1, series, limit - 2 * t / jnp.expm1(2 * y))


def _start(p: Values) -> MomentState:
    return MomentState(jnp.zeros_like(p), jnp.zeros_like(p))


def _averages(g: Values, state: MomentState, betas: tuple[float, float]) -> tuple[Values, Values]:
    return (
        optax.tree.update_moment(g, state.exp_avg, betas[0], 1),
        optax.tree.update_moment(g, state.exp_avg_sq, betas[1], 2),
    )


def _correction(beta: float, t: Scalar) -> Scalar:
    """1 - βᵗ, with the logarithm taken in Python's float64."""
    return -jnp.expm1(t * math.log(beta)) if beta else jnp.ones_like(t)
