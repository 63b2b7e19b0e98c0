"""The differences that another GELU or another eps would make to the recorded tensors."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator

import numpy as np

from spec.parity.report import Cause, Finding
from spec.parity.scene import SIDES, Guess, Scene, facing

_USUAL_EPS = (0.0, 1e-12, 1e-8, 1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1)
_MOST_TO_SEARCH = 2**16

Normalizer = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
"""From a layer's input to its deviations and its variances."""


@functools.cache
def _gelu_table() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Points, the exact GELU there, and what the tanh approximation adds to it."""
    x = np.linspace(-6, 6, 12001)
    exact = x / 2 * np.array([math.erfc(-point / math.sqrt(2)) for point in x])
    approximate = x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    return x, exact, approximate - exact


def gelu(scene: Scene) -> Iterator[Guess]:
    a, b = scene.tensors
    x, exact, added = _gelu_table()
    lowest = int(exact.argmin())
    for side, sign in zip(SIDES, (-1, 1), strict=True):
        finding = Finding(
            Cause.GELU,
            f"The {side} uses the tanh approximation, and the other the exact form. JAX's default "
            "is `approximate=True`; PyTorch's is exact.",
        )
        for _, source in scene.sources(most=2):
            yield Guess(finding, sign * np.interp(source, x, added))
        # Its input may not have been recorded. Then each value has up to two that it came from.
        y = a if sign == 1 else b
        if y.min() >= exact[lowest] - scene.check.allowed:
            rising = sign * np.interp(y, exact[lowest:], added[lowest:])
            falling = sign * np.interp(-y, -exact[:lowest], added[:lowest])
            is_closer = (y < 0) & (np.abs(b - a - falling) < np.abs(b - a - rising))
            yield Guess(finding, np.where(is_closer, falling, rising))


def eps(scene: Scene) -> Iterator[Guess]:
    """With the layers' own values, or the usual ones for a layer that does not show its own."""
    check = scene.check
    known = [scene.side(side)[1].settings.get("eps") for side in SIDES]
    before = scene.checks[scene.index - 1]
    same_layer = check.role == "output" and before.call is check.call and before.role == "input"
    if not same_layer or before.layout is None or (known[0] == known[1] and None not in known):
        return
    x, y = facing(before)
    if x.shape != scene.tensors[0].shape or x.ndim == 0:
        return
    for normalizer, scale, shift in _normalizations(scene, x):
        (own, own_variance), (theirs, their_variance) = normalizer(x), normalizer(y)
        options = [_USUAL_EPS if value is None else (value,) for value in known]
        # Only the eps that gives the reference's own output is worth pairing with others.
        step = 1 + x.size // _MOST_TO_SEARCH
        misses = {
            value: np.abs(scale * own / np.sqrt(own_variance + value) + shift - scene.tensors[0])
            .flat[::step]
            .mean()
            for value in options[0]
        }
        first = min(misses, key=lambda value: np.nan_to_num(misses[value], nan=np.inf))
        if not misses[first] <= scene.rounding.tolerance * check.size + check.allowed:
            continue
        expected = scale * own / np.sqrt(own_variance + first)
        inherited = scale * theirs / np.sqrt(their_variance + first) - expected
        for second in (value for value in options[1] if value != first):
            evidence = f"The reference's eps is {first:g} and the candidate's {second:g}."
            difference = scale * theirs / np.sqrt(their_variance + second) - expected
            yield Guess(Finding(Cause.EPS, evidence), difference, inherited)


def _normalizations(
    scene: Scene, x: np.ndarray
) -> Iterator[tuple[Normalizer, np.ndarray | float, np.ndarray | float]]:
    """The normalizations that the layer could be, each with its scale and its shift."""
    weights = {
        name.rpartition(".")[2]: weight.value.astype(np.float64)
        for name, weight in scene.pairing.reference.weights.items()
        if name.rpartition(".")[0] == scene.check.call.path
    }

    def affine(shape: tuple[int, ...]) -> list[np.ndarray | float] | None:
        found: list[np.ndarray | float] = []
        for names, default in (("weight scale gamma g a_2", 1.0), ("bias shift beta b b_2", 0.0)):
            array = next((weights[name] for name in names.split() if name in weights), None)
            if array is not None and array.size != math.prod(shape):
                return None
            found.append(default if array is None else array.reshape(shape))
        return found

    for count, centered in itertools.product(range(1, max(x.ndim, 2)), (True, False)):
        if found := affine(x.shape[-count:]):
            axes = tuple(range(-count, 0))
            yield functools.partial(_moments, axes=axes, centered=centered), found[0], found[1]
    channels = (-1, *[1] * (x.ndim - 2))
    if x.ndim < 2 or not (found := affine((x.shape[1], *channels[1:]))):
        return
    yield functools.partial(_moments, axes=(0, *range(2, x.ndim))), found[0], found[1]
    if "running_var" in weights:
        mean, variance = (weights[f"running_{name}"].reshape(channels) for name in ("mean", "var"))
        yield lambda values: (values - mean, variance), found[0], found[1]
    if "Norm" in scene.check.call.kind:
        for groups in (n for n in range(1, x.shape[1] + 1) if x.shape[1] % n == 0):
            yield functools.partial(_group_moments, groups=groups), found[0], found[1]


def _moments(
    x: np.ndarray, axes: tuple[int, ...], centered: bool = True
) -> tuple[np.ndarray, np.ndarray]:
    deviations = x - x.mean(axes, keepdims=True) if centered else x
    return deviations, np.square(deviations).mean(axes, keepdims=True)


def _group_moments(x: np.ndarray, groups: int) -> tuple[np.ndarray, np.ndarray]:
    deviations, variances = np.broadcast_arrays(*_moments(x.reshape(len(x), groups, -1), (2,)))
    return deviations.reshape(x.shape), variances.reshape(x.shape)
