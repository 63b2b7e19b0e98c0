"""Adafactor and Muon, for one parameter in PyTorch's layout. `spec.optimizers` has the formulas."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jaxtyping import Float

import spec
from jax_impl.optim.moments import Scalar, Values

Matrix = Float[Array, "rows columns"]


class AdafactorState(NamedTuple):
    variance: Values | None = None
    row_var: Float[Array, "*batch rows 1"] | None = None
    col_var: Float[Array, "*batch 1 columns"] | None = None


def adafactor(own: spec.Adafactor, lr: Scalar, t: Scalar) -> optax.GradientTransformation:
    def init(p: Values) -> AdafactorState:
        shapes = own.state_shapes(p.shape).items()
        return AdafactorState(
            **{key: jnp.zeros(shape, p.dtype) for key, shape in shapes if key != "step"}
        )

    def update(g: Values, state: AdafactorState, p: Values) -> tuple[Values, AdafactorState]:
        eps = float(jnp.finfo(p.dtype).eps) if own.eps[0] is None else own.eps[0]
        weight = t**own.beta2_decay
        if g.ndim < 2:
            v = optax.incremental_update(g * g, state.variance, weight)
            state = AdafactorState(variance=v)
        else:
            rows = optax.incremental_update((g * g).mean(-1, keepdims=True), state.row_var, weight)
            columns = optax.incremental_update(
                (g * g).mean(-2, keepdims=True), state.col_var, weight
            )
            v = rows / jnp.maximum(rows.mean(-2, keepdims=True), eps) * columns
            state = AdafactorState(row_var=rows, col_var=columns)
        u = g / jnp.sqrt(jnp.maximum(v, eps * eps))
        size = jnp.maximum(own.eps[1], _rms(p)) * jnp.minimum(lr, t**-0.5)
        return -size / jnp.maximum(1, _rms(u) / own.d) * u, state

    return optax.GradientTransformation(init, update)


def _rms(x: Values) -> Scalar:
    return jnp.sqrt(jnp.square(x).mean())


class MuonState(NamedTuple):
    momentum_buffer: Matrix


def muon(own: spec.Muon) -> optax.GradientTransformation:
    def update(g: Matrix, state: MuonState, _: Matrix | None) -> tuple[Matrix, MuonState]:
        average = optax.tree.update_moment(g, state.momentum_buffer, own.momentum, 1)
        direction = (
            optax.tree.update_moment(g, average, own.momentum, 1) if own.nesterov else average
        )
        rows, columns = g.shape
        if own.adjust_lr_fn == "match_rms_adamw":
            ratio = 0.2 * math.sqrt(max(rows, columns))
        else:
            ratio = math.sqrt(max(1, rows / columns))
        return ratio * _orthogonalize(direction, own).astype(g.dtype), MuonState(average)

    return optax.GradientTransformation(lambda p: MuonState(jnp.zeros_like(p)), update)


def _orthogonalize(matrix: Matrix, own: spec.Muon) -> Float[Array, "rows columns"]:
    """Newton-Schulz, rounded to bfloat16 after each of the operations that PyTorch runs."""
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalize(matrix.T, own).T
    a, b, c = own.ns_coefficients
    x = _rounded(matrix.astype(jnp.float32))
    x = _rounded(x / _rounded(jnp.maximum(jnp.linalg.norm(x), own.eps)))
    for _ in range(own.ns_steps):
        gram = _rounded(x @ x.T)
        x = _rounded(a * x + _rounded(b * gram + c * (gram @ gram)) @ x)
    return x


def _rounded(x: Values) -> Values:
    # XLA may skip a cast there and back, and most CPUs multiply float32 faster than bfloat16.
    return jax.lax.reduce_precision(x, exponent_bits=8, mantissa_bits=7)
