"""Distributions of initial weights, with the names and defaults of `torch.nn.init`.

Both sides start from the same NumPy draw. It is made in float32, so that a float64 model starts
exactly where its float32 twin does.
"""

import abc
import math
from typing import Literal, Self

import numpy as np
import pydantic
from jaxtyping import Float

from spec.base import Spec

Shape = tuple[int, ...]


class Initializer(Spec):
    """A distribution over tensors in PyTorch's layout, `(out, in, *window)`."""

    @abc.abstractmethod
    def draw(self, rng: np.random.Generator, shape: Shape) -> Float[np.ndarray, "..."]: ...


class Constant(Initializer):
    """Every element is `val`."""

    val: float = 0.0

    def draw(self, rng: np.random.Generator, shape: Shape) -> Float[np.ndarray, "..."]:
        return np.full(shape, self.val)


class Uniform(Initializer):
    """U(a, b)."""

    a: float = 0.0
    b: float = 1.0

    @pydantic.model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.a > self.b:
            raise ValueError(f"a ({self.a}) must not exceed b ({self.b})")
        return self

    def draw(self, rng: np.random.Generator, shape: Shape) -> Float[np.ndarray, "..."]:
        return self.a + (self.b - self.a) * rng.random(shape, np.float32)


class Normal(Initializer):
    """N(mean, std²)."""

    mean: float = 0.0
    std: pydantic.NonNegativeFloat = 1.0

    def draw(self, rng: np.random.Generator, shape: Shape) -> Float[np.ndarray, "..."]:
        return self.mean + self.std * rng.standard_normal(shape, np.float32)


class _FanScaled(Initializer):
    """A centred distribution whose spread follows from the tensor's fan-in and fan-out."""

    @abc.abstractmethod
    def _std(self, fan_in: int, fan_out: int) -> float: ...

    def draw(self, rng: np.random.Generator, shape: Shape) -> Float[np.ndarray, "..."]:
        if len(shape) < 2:
            raise ValueError(f"{self} needs a matrix, not shape {shape}; use Normal or Uniform")
        window = math.prod(shape[2:])
        std = self._std(shape[1] * window, shape[0] * window)
        if isinstance(self, XavierNormal | KaimingNormal):
            return Normal(std=std).draw(rng, shape)
        return Uniform(a=-math.sqrt(3) * std, b=math.sqrt(3) * std).draw(rng, shape)


class _Xavier(_FanScaled):
    gain: pydantic.NonNegativeFloat = 1.0

    def _std(self, fan_in: int, fan_out: int) -> float:
        return self.gain * math.sqrt(2 / (fan_in + fan_out))


class XavierUniform(_Xavier):
    """Uniform, with std = gain * sqrt(2 / (fan_in + fan_out))."""


class XavierNormal(_Xavier):
    """Normal, with std = gain * sqrt(2 / (fan_in + fan_out))."""


class _Kaiming(_FanScaled):
    a: float = 0.0
    mode: Literal["fan_in", "fan_out"] = "fan_in"
    nonlinearity: Literal["linear", "sigmoid", "tanh", "relu", "leaky_relu", "selu"] = "leaky_relu"

    def _std(self, fan_in: int, fan_out: int) -> float:
        gains = {
            "tanh": 5 / 3,
            "relu": math.sqrt(2),
            "leaky_relu": math.sqrt(2 / (1 + self.a**2)),
            "selu": 3 / 4,
        }
        fan = fan_in if self.mode == "fan_in" else fan_out
        return gains.get(self.nonlinearity, 1.0) / math.sqrt(fan)


class KaimingUniform(_Kaiming):
    """Uniform, with std = gain(nonlinearity, a) / sqrt(fan)."""


class KaimingNormal(_Kaiming):
    """Normal, with std = gain(nonlinearity, a) / sqrt(fan)."""
