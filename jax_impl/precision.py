"""Keeping the digits that JAX would drop by default, and dropping them on request."""

import contextlib
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from numpy.typing import DTypeLike

from spec.arrays import Rows, refuse
from spec.recipe import Precision

M = TypeVar("M", bound=nnx.Module)


def full_precision() -> contextlib.AbstractContextManager[Any]:
    """Makes float32 products use every bit on an accelerator too, as PyTorch's do.

    A precision chosen with `jax.default_matmul_precision` is left in force.
    """
    return jax.default_matmul_precision(jax.config.jax_default_matmul_precision or "highest")  # type: ignore[attr-defined]


def autocast(model: M, precision: Precision | None) -> M:
    """A view of the model, on the same weights, whose products run in `precision`.

    Like `torch.autocast`, it leaves embeddings, normalization and the stored weights alone.
    """
    if precision is None:
        return model
    view = nnx.merge(*nnx.split(model))
    for _, module in nnx.iter_modules(view):
        if isinstance(
            module, nnx.Linear | nnx.LinearGeneral | nnx.Conv | nnx.ConvTranspose | nnx.Einsum
        ):
            module.dtype = jnp.dtype(precision)
    return view


def require_dtype(dtype: DTypeLike) -> None:
    """Refuses a type that JAX would silently narrow."""
    if jax.dtypes.canonicalize_dtype(dtype) != dtype:
        raise ValueError(
            f"{np.dtype(dtype)} needs JAX's 64-bit mode: work inside `with jax.enable_x64():`, "
            "or set JAX_ENABLE_X64=1"
        )


def check_integers(name: str, array: Rows) -> None:
    """Refuses 64-bit integers that JAX's 32 bits would wrap."""
    held = jax.dtypes.canonicalize_dtype(array.dtype)
    if array.dtype.kind in "iu" and held != array.dtype:
        rule = f"JAX holds it in {held} unless 64-bit mode is on (`with jax.enable_x64():`)"
        refuse(name, array, array.astype(held) != array, rule)


def is_traced(array: Any) -> bool:
    """Whether the array's values are out of reach, as they are under `jit`."""
    return isinstance(array, jax.core.Tracer)
