"""How far apart two recorded tensors are, in whichever layout each framework holds them.

Traces are measured by root mean square. Unlike the largest difference it is steady from one sample
of rounding to the next, and one element on the other side of a kink does not swamp it.
"""

import itertools
import math
from collections.abc import Iterator
from typing import Literal, NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike

from spec.initializers import Shape

_MOST_AXES = 5


def is_float(array: np.ndarray) -> bool:
    return array.dtype.kind == "f" or array.dtype.name == "bfloat16"


def resolution(dtype: DTypeLike) -> float:
    """The step from 1 to the next number of this type."""
    return float(ml_dtypes.finfo(dtype).eps)


def rms(array: np.ndarray) -> float:
    """The root mean square, with anything that is not finite counted as 0."""
    flat = _widened(array).ravel("K")
    with np.errstate(all="ignore"):
        total = float(flat @ flat)
    if 1e-20 < total < 1e30:  # no square that matters has left float32's range
        return math.sqrt(total / flat.size)
    sizes = np.abs(flat[np.isfinite(flat)], dtype=np.float64)
    largest = sizes.max(initial=0)
    return float(largest * np.sqrt(np.square(sizes / largest).sum() / flat.size)) if largest else 0


def distance(a: np.ndarray, b: np.ndarray) -> float:
    """The root mean square difference. A NaN gives infinity; equal infinities agree."""
    with np.errstate(all="ignore"):
        difference = np.subtract(_widened(a), _widened(b))
        if not np.isfinite(difference.sum()) and (~np.isfinite(difference) & (a != b)).any():
            return math.inf
    return rms(np.asarray(difference))


def _widened(array: np.ndarray) -> np.ndarray:
    if array.dtype in (np.float32, np.float64):
        return array
    return array.astype(np.float32 if is_float(array) else np.float64)


class Layout(NamedTuple):
    """One way in which a candidate's tensor may hold the reference's values."""

    kind: Literal["same", "channels last", "permuted", "broadcast", "shuffled"]
    axes: tuple[int, ...] = ()

    def apply(self, a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The reference's tensor and the candidate's, element facing element."""
        match self.kind:
            case "same":
                return a, b.reshape(a.shape)
            case "broadcast":
                a, b = np.broadcast_arrays(a, b)
                return a, b
            case "shuffled":
                return np.sort(_widened(a), axis=None), np.sort(_widened(b), axis=None)
        return a, b.transpose(self.axes)

    def distance(self, a: np.ndarray, b: np.ndarray) -> float:
        return distance(*self.apply(a, b))


SAME, SHUFFLED = Layout("same"), Layout("shuffled")


def layouts(a: Shape, b: Shape) -> Iterator[Layout]:
    """The layouts that these shapes allow, the likeliest first. The last may be `SHUFFLED`."""
    if math.prod(a) != math.prod(b):
        if _repeats(a, b) or _repeats(b, a):
            yield Layout("broadcast")
        return
    if a == b:
        yield SAME
    if len(a) == len(b) <= _MOST_AXES:
        channels = (0, len(a) - 1, *range(1, len(a) - 1))
        others = itertools.islice(itertools.permutations(range(len(a))), 1, None)
        for axes in sorted(others, key=lambda axes: axes != channels):
            if tuple(b[axis] for axis in axes) == a:
                yield Layout("channels last" if axes == channels else "permuted", axes)
    if a != b:
        yield SAME
    yield SHUFFLED


def _repeats(small: Shape, large: Shape) -> bool:
    """Whether `large` is `small` for each example of a batch."""
    return len(large) > 1 and small in (large[1:], (1, *large[1:]))


def align(a: np.ndarray, b: np.ndarray, allowed: float) -> tuple[Layout | None, float]:
    """The first layout in which the tensors agree, or else the closest, and their distance."""
    closest: tuple[Layout | None, float] = (None, math.inf)
    for layout in layouts(a.shape, b.shape):
        found = layout.distance(a, b)
        if found <= allowed:
            return layout, found
        if layout != SHUFFLED and (closest[0] is None or found < closest[1]):
            closest = (layout, found)
    return closest


def is_mask(name: str, array: np.ndarray) -> bool:
    """Whether an argument marks positions, as booleans, ones and zeros, or a bias of -inf and 0."""
    if "mask" in name.lower() or array.dtype == bool:
        return True
    values = _widened(array)
    return bool(((values == 0) | (values == 1)).all() or ((values == 0) | (values < -999)).all())
