"""Why two tensors differ. Each cause is tested against the recorded values before it is named."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator

import ml_dtypes
import numpy as np

from spec.parity import formulas, masks
from spec.parity.checks import Check
from spec.parity.distance import SAME, SHUFFLED, align, distance, is_float, resolution, rms
from spec.parity.report import UNKNOWN, Cause, Finding
from spec.parity.scene import SIDES, Guess, Scene
from spec.parity.tolerances import ERROR_GROWTH, UNEXPLAINED, VISIBLE, Tolerance

_NARROW_TYPES = (np.dtype(ml_dtypes.bfloat16), np.dtype(np.float16), np.dtype(np.float32))
# Fewer values than this fit a formula, or a narrower type, by chance.
_ENOUGH = 12

Test = Callable[[Scene], Finding | None]


def diagnose(scene: Scene) -> Finding:
    """The first cause that fits a check that failed."""
    check = scene.check
    if check.layout is None:
        a, b = check.arrays()
        shapes = f"The reference's shape is {a.shape} and the candidate's {b.shape}."
        return _weights(scene) or Finding(Cause.SHAPE, shapes)
    tests: tuple[Test, ...]
    if check.backward:
        tests = (_not_finite, _tied, _stopped, _scaled, _kink, _narrow, _float32_sized)
    else:
        tests = (_weights, _dropout, _statistics, _formula, masks.diagnose, _narrow)
        tests += (_dropout_setting, _not_finite, _float32_sized)
    with np.errstate(all="ignore"):
        return next(filter(None, (test(scene) for test in tests)), UNKNOWN)


def subtle(scene: Scene) -> Finding | None:
    """A cause for a difference that is small enough for rounding, yet follows a formula."""
    check = scene.check
    if check.layout == SHUFFLED or check.reference.value.size < _ENOUGH or not check.distance:
        return None
    noise = scene.rounding.noise(check.reference.noise, check.candidate.noise)
    stands_out = check.distance > VISIBLE * noise
    partner = scene.pairing.calls[check.call]
    if not stands_out and check.call.settings.get("eps") == partner.settings.get("eps"):
        return _narrow_type(scene)
    with np.errstate(all="ignore"):
        return _narrow_type(scene) or _best(scene, [*formulas.gelu(scene), *formulas.eps(scene)])


def permutation(check: Check) -> Finding:
    a, b = check.arrays()
    how = "in another order, as after a reshape where a transpose was needed"
    if check.layout and check.layout.axes:
        how = f"after transpose{check.layout.axes}"
    return Finding(
        Cause.PERMUTED,
        f"The candidate's tensor, of shape {b.shape}, holds the values of the reference's, "
        f"of shape {a.shape}, {how}.",
    )


def weight_finding(name: str, a: np.ndarray, b: np.ndarray, allowed: float) -> Finding:
    """How two weights that are not the same differ."""
    layout, found = align(a, b, allowed)
    if found <= allowed and layout is not None and layout.kind != "broadcast":
        how = "transposed" if layout.axes else "in another order, as if reshaped, not transposed"
        return Finding(Cause.TRANSPOSED, f"The candidate's {name!r} holds the same values {how}.")
    if a.shape != b.shape:
        shapes = f"{a.shape} in the reference and {b.shape} in the candidate"
        return Finding(Cause.WEIGHTS, f"{name!r} has the shape {shapes}.")
    for dtype in _NARROW_TYPES:
        with np.errstate(over="ignore"):
            if is_float(a) and not distance(a.astype(dtype), b):
                return Finding(Cause.PRECISION, f"The candidate's {name!r} is rounded to {dtype}.")
    return Finding(Cause.WEIGHTS, f"{name!r} is not the same on the two sides.")


def _weights(scene: Scene) -> Finding | None:
    """The weights that the scope's own code reads."""
    pairing, scope = scene.pairing, scene.scope
    layer = [call for call in pairing.reference.calls if call.path == scope.path]
    by_batch = scope.settings.get("batch_statistics")
    for name, owner in pairing.owners().items():
        if owner in layer and name in pairing.weights:
            a, b = pairing.weights[name]
            if not is_float(a.value) or (by_batch and a.gradient is None):
                continue
            allowed = resolution(scene.rounding.dtype) * rms(a.value)
            if a.value.size != b.value.size or SAME.distance(a.value, b.value) > allowed:
                return weight_finding(name, a.value, b.value, allowed)
    bias = f"{scope.path}.bias".removeprefix(".")
    has_bias = [side for side in SIDES if bias in scene.side(side)[0].weights]
    if len(has_bias) == 1 and f"{bias.removesuffix('bias')}weight" in pairing.weights:
        value = scene.side(has_bias[0])[0].weights[bias].value
        if abs(rms(value) - scene.check.distance) <= UNEXPLAINED * rms(value):
            return Finding(Cause.WEIGHTS, f"Only the {has_bias[0]} has {bias!r}.")
    return None


def _drops(whole: np.ndarray, thinned: np.ndarray) -> float | None:
    """The rate, if what `thinned` has not zeroed is `whole` times a factor over 1."""
    kept = (whole != 0) & (thinned != 0)
    if whole.shape != thinned.shape or not kept.any() or not (whole[~kept] != 0).any():
        return None
    factor = float(np.median(thinned[kept] / whole[kept]))
    fits = distance(factor * whole[kept], thinned[kept]) <= Tolerance.FLOAT16 * rms(thinned[kept])
    return 1 - 1 / factor if fits and factor > 1 + Tolerance.FLOAT32 else None


def _dropout_finding(sides: Iterable[str], evidence: str) -> Finding:
    return Finding(
        Cause.DROPOUT,
        f"In the {' and the '.join(sides)}, {evidence}. No two frameworks draw the same masks: "
        "call `eval()` before tracing.",
    )


def _dropout(scene: Scene) -> Finding | None:
    rates = {}
    for side, (whole, thinned) in zip(SIDES, (scene.tensors[::-1], scene.tensors), strict=True):
        seen = [(whole, thinned)]
        for call in (scene.side(side)[1], *scene.recent(side)):
            if call.settings.get("dropout") and len(call.inputs) == len(call.outputs) == 1:
                x, y = (next(iter(t.values())).value for t in (call.inputs, call.outputs))
                seen.append((x.astype(np.float64), y.astype(np.float64)))
        if rate := next(filter(None, (_drops(*pair) for pair in seen)), None):
            rates[side] = rate
    if not rates:
        return None
    evidence = f"elements are zeroed and the rest scaled up, at a rate of {max(rates.values()):.2g}"
    return _dropout_finding(rates, evidence)


def _dropout_setting(scene: Scene) -> Finding | None:
    """Stock attention shows no tensor on either side of its dropout."""
    sides = [side for side in SIDES if scene.side(side)[1].settings.get("dropout")]
    return _dropout_finding(sides, "this layer's dropout is on") if sides else None


def _statistics(scene: Scene) -> Finding | None:
    modes = [scene.side(side)[1].settings.get("batch_statistics") for side in SIDES]
    if None in modes or modes[0] == modes[1]:
        return None
    training, other = SIDES if modes[0] else SIDES[::-1]
    return Finding(
        Cause.STATISTICS,
        f"The {training} normalizes by the batch and the {other} by its running statistics: "
        "put both in the same mode, with `eval()` or `train()`.",
    )


def _best(scene: Scene, guesses: Iterable[Guess]) -> Finding | None:
    scored = [(scene.left_over(guess), guess.finding) for guess in guesses]
    left, finding = min(scored, key=lambda pair: pair[0], default=(math.inf, None))
    return finding if left < math.inf else None


def _formula(scene: Scene) -> Finding | None:
    if not is_float(scene.check.reference.value):
        return None
    # A scale is fitted freely, so it would always beat the formulas that look like one.
    named = _best(scene, formulas.gelu(scene)) or _best(scene, formulas.eps(scene))
    return named or _best(scene, _residuals(scene)) or _scaled(scene) or _best(scene, _swaps(scene))


def _residuals(scene: Scene) -> Iterator[Guess]:
    for phrase, source in scene.sources(most=32):
        for side, sign in zip(SIDES, (-1, 1), strict=True):
            yield Guess(Finding(Cause.RESIDUAL, f"Only the {side} adds {phrase}."), sign * source)


def _swaps(scene: Scene) -> Iterator[Guess]:
    """One earlier tensor in place of another, as a residual taken after the normalization."""
    for (right, own), (wrong, theirs) in itertools.permutations(scene.sources(), 2):
        is_whole = np.array_equal(own, scene.tensors[0])
        cause, verb = (Cause.MISWIRED, "takes") if is_whole else (Cause.RESIDUAL, "adds")
        evidence = f"The candidate {verb} {wrong} where the reference {verb} {right}."
        yield Guess(Finding(cause, evidence), theirs - own)


def _scaled(scene: Scene) -> Finding | None:
    a, b = scene.tensors
    if np.count_nonzero(a) < VISIBLE or not b.any():
        return None
    factor = float(np.vdot(a, b) / np.vdot(a, a))
    evidence = f"The candidate's values are {factor:.6g} times the reference's."
    return _best(scene, [Guess(Finding(Cause.SCALE, evidence), (factor - 1) * a)])


def _narrow_type(scene: Scene) -> Finding | None:
    b = scene.check.arrays()[1]
    if is_float(b) and resolution(b.dtype) > resolution(scene.rounding.dtype):
        return Finding(Cause.PRECISION, f"The candidate's tensor is {b.dtype}.")
    return None


def _narrow(scene: Scene) -> Finding | None:
    a, b = scene.tensors
    inside = [] if scene.check.backward else scene.recent("candidate")
    used = {r.value.dtype for call in inside for r in call.outputs.values()}
    used.add(scene.check.arrays()[1].dtype)
    for dtype in _NARROW_TYPES:
        step = resolution(dtype)
        if step > resolution(scene.rounding.dtype) and scene.check.error < ERROR_GROWTH * step:
            if dtype in used:
                return Finding(Cause.PRECISION, f"The candidate computes in {dtype} here.")
            if np.array_equal(b.astype(dtype), b) and not np.array_equal(a.astype(dtype), a):
                return Finding(Cause.PRECISION, f"The candidate's values are rounded to {dtype}.")
    return None


def _float32_sized(scene: Scene) -> Finding | None:
    step = resolution(np.float32)
    if scene.rounding.dtype == np.float64 and step / 100 < scene.check.error < step * VISIBLE:
        return Finding(
            Cause.PRECISION,
            "The error has the size of float32 rounding, so one side narrows something here. "
            "Flax's stock attention does that to its softmax.",
        )
    return None


def _not_finite(scene: Scene) -> Finding | None:
    counts = [int((~np.isfinite(tensor)).sum()) for tensor in scene.tensors]
    if math.isfinite(scene.check.distance):
        return None
    return Finding(
        Cause.NOT_FINITE,
        f"NaN or infinity fills {counts[0]} elements of the reference and {counts[1]} of the "
        "candidate.",
    )


def _tied(scene: Scene) -> Finding | None:
    check, weights = scene.check, scene.pairing.weights
    for name, (a, b) in weights.items():
        if (a is check.reference) != (b is check.candidate):
            side = SIDES[b is check.candidate]
            return Finding(Cause.TIED, f"Only the {side} ties {check.name!r} to {name!r}.")
    return None


def _differing(scene: Scene) -> np.ndarray:
    a, b = scene.tensors
    return np.abs(a - b) > scene.check.allowed


def _stopped(scene: Scene) -> Finding | None:
    for side, gradient in zip(SIDES, scene.tensors, strict=True):
        if not gradient.any():
            evidence = f"The {side}'s is zero, as after `detach` or `stop_gradient`."
            return Finding(Cause.STOPPED_GRADIENT, evidence)
        if scene.check.role == "weight" and gradient.ndim == 2:
            rows = np.flatnonzero(_differing(scene).any(axis=1))
            if len(rows) == 1 and not gradient[rows].any():
                evidence = f"Row {rows[0]} gets none in the {side}, as with `padding_idx`."
                return Finding(Cause.STOPPED_GRADIENT, evidence)
    return None


def _kink(scene: Scene) -> Finding | None:
    check = scene.check
    values = (check.layout or SAME).apply(check.reference.value, check.candidate.value)[0]
    points = np.unique(values[_differing(scene)].astype(np.float64))
    if check.role == "weight" or not 0 < len(points) <= 2 or (points % 1).any():
        return None
    at = " or ".join(f"{point + 0:g}" for point in points)
    return Finding(Cause.KINK, f"The gradients differ only where the value is exactly {at}.")
