"""The one table of tolerances, and the one way to measure a gap against them."""

import enum

import numpy as np
from numpy.typing import ArrayLike


class Tolerance(float, enum.Enum):
    """The largest `gap` that still counts as agreement. Each has its reason above it."""

    # Proves a formula: rounding stays near 1e-16 a step, and a wrong formula lands far above.
    FLOAT64 = 1e-10
    # Where no float64 result is at hand, such as the losses of a whole run.
    FLOAT32 = 1e-4
    # What a handful of float32 roundings cost. PyTorch's own error can be zero by luck.
    FLOAT32_ROUNDING = 2e-6
    # Three digits an operation, and the frameworks round at different places.
    FLOAT16 = 1e-2
    # Two digits an operation, likewise.
    BFLOAT16 = 8e-2
    # PyTorch's slope is a float32 1/6 even in float64, which is 3e-8 off in each layer.
    HARDSIGMOID = 1e-6
    # Five Newton-Schulz steps in bfloat16, each of which magnifies the rounding before it.
    MUON = 1e-1


FLOAT32_ERROR_RATIO = 10
"""Against PyTorch's float64 result, how many times PyTorch's float32 error JAX's may be."""


CANCELLATION = 1e-3
"""A float64 result below this share of its terms, such as a saturated tanh's slope, is mostly their
rounding, and is judged as if it were that large."""


USUAL_SIZE = 10
"""Weights, logits and most losses stay below this. A larger value, such as a mask's fill or the
first loss on unscaled targets, must not set the scale at which other values are judged."""


ERROR_GROWTH = 10
"""In a trace, how many times a tensor's measured rounding noise its error may be."""


VISIBLE = 4
"""How many times larger than its background an effect must be to count as seen."""


UNEXPLAINED = 0.02
"""The share of a difference that a named cause may leave unaccounted for."""


KINK_SHARE = 1e-3
"""The share of a tensor's elements that rounding may put on the other side of a kink."""


def for_dtype(dtype: np.dtype | str) -> Tolerance:
    """The tolerance for results computed in this type."""
    return Tolerance[str(dtype).upper()]


def gap(reference: ArrayLike, candidate: ArrayLike, least_scale: float = 0.0) -> float:
    """The largest difference, as a share of the reference's largest magnitude.

    A result that cancels to nothing keeps the rounding of its terms, so `least_scale` can say how
    large those were. A NaN or a difference in shape gives infinity; equal infinities agree.
    """
    expected, actual = np.asarray(reference, np.float64), np.asarray(candidate, np.float64)
    if expected.shape != actual.shape:
        return np.inf
    differ = expected != actual
    if not differ.any():
        return 0.0
    difference = np.abs(expected[differ] - actual[differ]).max()
    scale = np.abs(expected).max(where=np.isfinite(expected), initial=least_scale)
    return float(difference / scale) if np.isfinite(difference) and scale else np.inf
