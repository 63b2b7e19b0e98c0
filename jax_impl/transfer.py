"""Moving NumPy arrays to the device with one copy, not two."""

import math

import jax
import numpy as np
from jaxtyping import Shaped
from numpy.typing import DTypeLike

from spec.initializers import Shape

_ALIGNMENT = 64
_STRIP = 64


def aligned_empty(shape: Shape, dtype: DTypeLike) -> Shaped[np.ndarray, "..."]:
    """An array that XLA on a CPU takes over as it is. Any other, it copies, and slowly."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % _ALIGNMENT
    return memory[start : start + size].view(dtype).reshape(shape)


def device_copy(
    array: Shaped[np.ndarray, "*shape"], dtype: DTypeLike
) -> Shaped[jax.Array, "*shape"]:
    """A copy in `dtype` that later changes to `array` do not reach."""
    array, copy = np.asarray(array), aligned_empty(array.shape, dtype)
    if array.ndim == 2 and not array.flags.c_contiguous:
        # Transposing a strip at a time keeps what is being read in the cache.
        for start in range(0, array.shape[1], _STRIP):
            copy[:, start : start + _STRIP] = array[:, start : start + _STRIP]
    else:
        copy[...] = array
    return jax.device_put(copy)
