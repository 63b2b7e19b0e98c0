"""A module for each description in `spec.models`, with the same file and class name."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from flax import nnx
from numpy.typing import DTypeLike

import spec
from jax_impl.precision import require_dtype
from jax_impl.state import restore
from spec.models.base import counterpart
from spec.parameters import initial_weights, weight_dtype


def build_model(model: spec.Model, seed: int = 0, dtype: DTypeLike = "float32") -> Any:
    """A new `nnx.Module` in training mode. One seed gives the same weights in both frameworks."""
    if not isinstance(model, spec.Model):
        raise TypeError(f"build_model takes a description such as spec.MLP, not {model!r}")
    dtype = weight_dtype(dtype)
    require_dtype(dtype)
    return with_weights(model, initial_weights(model.parameters(), seed, dtype), dtype, seed)


def with_weights(
    model: spec.Model, weights: Mapping[str, np.ndarray], dtype: np.dtype, seed: int = 0
) -> Any:
    """A new module that holds the given weights, with `seed` for its dropout."""
    # Built as shapes only: drawing weights to overwrite would compile a program for each shape.
    module = nnx.eval_shape(
        lambda: counterpart(type(model), __name__)(model, dtype=dtype, rngs=nnx.Rngs(0))
    )
    restore(spec.Checkpoint(dict(weights)), module)
    rng = np.random.default_rng(seed)
    for _, stream in nnx.iter_graph(module):
        if isinstance(stream, nnx.RngStream):
            words = jax.device_put(rng.integers(2**32, size=2, dtype=np.uint32))
            stream.key.set_value(jax.random.wrap_key_data(words, impl="threefry2x32"))
            stream.count.set_value(jax.device_put(np.uint32(0)))
    return module
