"""A model's parameters as PyTorch names and shapes them, and their initial values."""

import zlib
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from numpy.typing import DTypeLike

from spec.initializers import Constant, Initializer, Shape, Uniform


class Parameter(NamedTuple):
    shape: Shape
    initializer: Initializer


def linear(
    name: str,
    in_features: int,
    out_features: int,
    *,
    bias: bool = True,
    weight_init: Initializer | None = None,
    bias_init: Initializer | None = None,
) -> dict[str, Parameter]:
    """The parameters of a `Linear`. PyTorch's default for both is U(±1 / sqrt(in_features))."""
    default = Uniform(a=-(in_features**-0.5), b=in_features**-0.5)
    parameters = {f"{name}.weight": Parameter((out_features, in_features), weight_init or default)}
    if bias:
        parameters[f"{name}.bias"] = Parameter((out_features,), bias_init or default)
    return parameters


def layer_norm(name: str, features: int) -> dict[str, Parameter]:
    """The parameters of a `LayerNorm`."""
    return {
        f"{name}.weight": Parameter((features,), Constant(val=1)),
        f"{name}.bias": Parameter((features,), Constant(val=0)),
    }


def nested(prefix: str, parameters: Mapping[str, Parameter]) -> dict[str, Parameter]:
    """The parameters of a submodule, as its parent names them."""
    return {f"{prefix}.{name}": parameter for name, parameter in parameters.items()}


def initial_weights(
    parameters: Mapping[str, Parameter], seed: int, dtype: DTypeLike
) -> dict[str, Float[np.ndarray, "..."]]:
    """Draws each parameter from a stream of its own, so that adding one changes no other."""
    return {
        name: initializer.draw(
            np.random.default_rng([seed, zlib.crc32(name.encode())]), shape
        ).astype(dtype, copy=False)
        for name, (shape, initializer) in parameters.items()
    }


def weight_dtype(dtype: DTypeLike) -> np.dtype:
    """The type of a model's weights, which is float32 or float64."""
    if str(dtype) not in ("float16", "bfloat16") and np.dtype(dtype) in (np.float32, np.float64):
        return np.dtype(dtype)
    raise ValueError(
        f"dtype must be 'float32' or 'float64', not {dtype!r}; "
        "to compute in 16 bits, set the recipe's precision"
    )
