"""The multilayer perceptron."""

import itertools

import jax.numpy as jnp
from flax import nnx
from jax import Array
from jax.typing import DTypeLike
from jaxtyping import Float

import spec
from jax_impl.activations import ACTIVATIONS
from jax_impl.layers import Dropout, Linear


class MLP(nnx.Module):
    """See `spec.MLP`."""

    def __init__(self, config: spec.MLP, *, dtype: DTypeLike = jnp.float32, rngs: nnx.Rngs) -> None:
        self.config = config
        self.layers = nnx.List(
            Linear(fan_in, fan_out, use_bias=config.bias, param_dtype=dtype, rngs=rngs)
            for fan_in, fan_out in itertools.pairwise(config.sizes)
        )
        self.dropout = Dropout(config.dropout, rngs=rngs)

    def __call__(self, x: Float[Array, "batch *features"]) -> Float[Array, "batch outputs"]:
        if x.ndim > 2:
            x = x.reshape(len(x), self.config.sizes[0])
        *hidden, last = self.layers
        for layer in hidden:
            x = self.dropout(ACTIVATIONS[self.config.activation](layer(x)))
        return ACTIVATIONS[self.config.output_activation](last(x))
