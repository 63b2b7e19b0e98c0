"""Activations with PyTorch's values and PyTorch's slopes, at the kinks and in the tails too."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

Values = Float[Array, "*shape"]


def identity(x: Values) -> Values:
    return x


def tanh(x: Values) -> Values:
    return jnp.tanh(x)


def hardtanh(x: Values, min_val: float = -1.0, max_val: float = 1.0) -> Values:
    """The slope at both kinks is 0."""
    return jnp.where(x <= min_val, min_val, jnp.where(x >= max_val, max_val, x))


def sigmoid(x: Values) -> Values:
    return jax.nn.sigmoid(x)


def hardsigmoid(x: Values) -> Values:
    """The slope at both kinks is 0."""
    return (hardtanh(x, -3.0, 3.0) + 3) / 6


def relu(x: Values) -> Values:
    """The slope at 0 is 0."""
    return jax.nn.relu(x)


def leaky_relu(x: Values, negative_slope: float = 0.01) -> Values:
    """The slope at 0 is `negative_slope`."""
    return jnp.where(x > 0, x, negative_slope * x)


@jax.custom_jvp
def _expm1(x: Values) -> Values:
    return jnp.expm1(x)


# JAX's own slope, expm1(x) + 1, cancels to nothing in the tail.
_expm1.defjvps(lambda tangent, _, x: tangent * jnp.exp(x))


def elu(x: Values, alpha: float = 1.0) -> Values:
    """The slope at 0 is `alpha`."""
    return jnp.where(x > 0, x, alpha * _expm1(jnp.where(x > 0, 0, x)))


def selu(x: Values) -> Values:
    return 1.0507009873554805 * elu(x, alpha=1.6732632423543772)


def gelu(x: Values) -> Values:
    """The exact GELU, where JAX's default is the approximation."""
    return x / 2 * (1 + jax.lax.erf(x * math.sqrt(0.5)))


def gelu_tanh(x: Values) -> Values:
    return jax.nn.gelu(x, approximate=True)


def softmax(x: Values) -> Values:
    """Over the last axis."""
    return jax.nn.softmax(x)


def log_softmax(x: Values) -> Values:
    """Over the last axis."""
    return jax.nn.log_softmax(x)


@jax.custom_jvp
def step(x: Values) -> Values:
    """1 above zero, else 0."""
    return (x > 0).astype(jnp.result_type(x))


# A gradient of zero is not the same as none: weight decay applies to the layers before it.
step.defjvps(lambda tangent, *_: 0 * tangent)


ACTIVATIONS: dict[str, Callable[[Values], Values]] = {
    "identity": identity,
    "tanh": tanh,
    "hardtanh": hardtanh,
    "sigmoid": sigmoid,
    "hardsigmoid": hardsigmoid,
    "relu": relu,
    "leaky_relu": leaky_relu,
    "selu": selu,
    "elu": elu,
    "gelu": gelu,
    "gelu_tanh": gelu_tanh,
    "softmax": softmax,
    "log_softmax": log_softmax,
    "step": step,
}
