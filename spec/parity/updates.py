"""The record of an optimizer's steps on fixed gradients, and its file."""

import dataclasses
import math
import zlib
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float

from spec import storage
from spec.initializers import Shape
from spec.optimizers import Names, Optimizer

STEPS = 100
PARAMETERS: dict[Names, Shape] = {("weight",): (6, 8)}
"""What is optimized when no model is given."""

_LONGEST_AXIS = 8
_MOST_STEPS = 100_000

Updates = dict[str, Float[np.ndarray, "steps ..."]]


class Probe(NamedTuple):
    """A stand-in for one parameter, with gradients that bring out every setting.

    Each element has its own `sizes`: eps shows where gradients are tiny, and weight decay where
    they are small. Now and then all of them shrink for a while, which shows any running maximum.
    """

    start: Float[np.ndarray, "*shape"]
    sizes: Float[np.ndarray, "*shape"]
    gradients: Float[np.ndarray, "steps *shape"]

    @classmethod
    def of(cls, name: str, shape: Shape, steps: int) -> Self:
        """No axis has more than a few elements, so a wide model costs no more than a narrow one."""
        if not 1 <= steps <= _MOST_STEPS:
            raise ValueError(f"steps must be from 1 to {_MOST_STEPS:,}, not {steps}")
        shape = tuple(min(length, _LONGEST_AXIS) for length in shape)
        count = math.prod(shape)
        bits = np.random.PCG64(zlib.crc32(name.encode())).random_raw((steps + 1) * count)
        draws = ((bits >> 11) / 2**52 - 1).reshape(steps + 1, *shape)
        draws += np.sign(draws) / 4  # away from zero, so that `sizes` tells the truth
        sizes = np.geomspace(10, 1e-9, count).reshape(shape)
        lull = np.where(np.arange(steps) % 10 < 5, 1.0, 0.01).reshape(-1, *[1] * len(shape))
        return cls(np.asarray(draws[0]), sizes, draws[1:] * sizes * lull)


@dataclasses.dataclass(frozen=True, eq=False)
class OptimizerTrace:
    """What `trace_optimizer` returns.

    Attributes:
        updates: For each parameter, what every step added to it, in PyTorch's layout.
        optimizer: The settings, where they are known.
        replay: Takes some steps with other settings, to find the one to blame. It is not saved.
    """

    updates: Updates
    optimizer: Optimizer | None = None
    replay: Callable[[Optimizer, int], Updates] | None = None

    @property
    def steps(self) -> int:
        return min(map(len, self.updates.values()), default=0)

    def __repr__(self) -> str:
        return f"OptimizerTrace({self.optimizer or 'unknown settings'}, {self.steps} steps)"

    def save(self, path: storage.PathLike) -> None:
        """Writes one safetensors file, atomically."""
        fields = {"optimizer": self.optimizer and self.optimizer.model_dump(mode="json")}
        storage.write(path, "optimizer trace", fields, self.updates)

    @classmethod
    def load(cls, path: storage.PathLike) -> Self:
        with storage.reading(path, "optimizer trace") as (fields, tensors):
            return cls(
                tensors, fields["optimizer"] and Optimizer.model_validate(fields["optimizer"])
            )
