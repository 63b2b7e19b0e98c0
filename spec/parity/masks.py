"""Mistakes inside attention and masked pooling, where no layer records what happens.

The tensor is worked out again from the recorded queries, keys and values in each way that it could
have been made. A cause is named if one way gives the reference's tensor and another the port's.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from spec.parity.distance import is_mask, rms
from spec.parity.report import Cause, Finding
from spec.parity.scene import SIDES, Scene
from spec.parity.trace import Call, Trace

_QUERIES = 6
_EXAMPLES = 8


class _Way(NamedTuple):
    """How a tensor was made. `keep` is None without a mask."""

    keep: np.ndarray | None
    heads: int = 1
    scale: float = 1.0


def diagnose(scene: Scene) -> Finding | None:
    return _attention(scene) or _pooling(scene) or _arguments(scene)


def _masks(call: Call) -> Iterator[np.ndarray]:
    """Each mask among a call's arguments, true where it is not zero."""
    for name, recorded in list(call.inputs.items())[1:]:
        if recorded.value.ndim and is_mask(name, recorded.value):
            yield recorded.value != 0


def _all_masks(scene: Scene) -> list[np.ndarray]:
    """The masks in reach on either side, and their opposites. Ids give one by their padding."""
    found = []
    for side in SIDES:
        trace, scope = scene.side(side)
        found += [mask for call in trace.enclosing(scope) for mask in _masks(call)]
        found += [r.value != 0 for r in trace.calls[0].inputs.values() if r.value.dtype.kind == "i"]
    return _distinct([form for mask in found for form in (mask, ~mask)])


def _distinct(masks: list[np.ndarray]) -> list[np.ndarray]:
    return list({(mask.shape, mask.tobytes()): mask for mask in masks}.values())


def _mask_finding(own: np.ndarray | None, theirs: np.ndarray | None, what: str) -> Finding | None:
    if own is not None and theirs is not None:
        if not (own != theirs).all():
            return None
        evidence = (
            f"Worked out again, the candidate's {what} keeps just what the reference's hides."
        )
        return Finding(Cause.INVERTED_MASK, evidence)
    side = SIDES[theirs is None]
    evidence = f"Worked out again, the {side}'s {what} uses no mask, and the other's does."
    return None if own is theirs else Finding(Cause.IGNORED_MASK, evidence)


def _matches(scene: Scene, made: np.ndarray, recorded: np.ndarray) -> bool:
    """A NaN in `made` marks a row with nothing to attend to, which has no agreed value."""
    defined = ~np.isnan(made)
    difference = (made - recorded)[defined]
    allowed = min(scene.rounding.tolerance * scene.check.size, scene.check.distance / 10)
    allowed = max(allowed, scene.check.allowed / 10)
    return difference.size > 0 and np.isfinite(difference).all() and rms(difference) <= allowed


def _attention(scene: Scene) -> Finding | None:
    for side in SIDES:
        for q, k, v, project in _projections(scene, side):
            shape = (*q.shape[:2], project(v[:1, :1]).shape[-1])
            targets = [_as_tokens(tensor, shape) for tensor in scene.tensors]
            if targets[0] is None or targets[1] is None:
                continue
            rows = np.unique(np.linspace(0, q.shape[1] - 1, _QUERIES).astype(int))
            keeps = [None, *_attention_masks(scene, q.shape[:2], k.shape[1], rows)]
            q, k, v = q[:_EXAMPLES, rows], k[:_EXAMPLES], v[:_EXAMPLES]
            ways: list[_Way | None] = [None, None]
            for way, context in _contexts(q, k, v, keeps):
                for index, target in enumerate(targets):
                    if target is not None and ways[index] is None:
                        is_it = _matches(scene, project(context), target[:_EXAMPLES, rows])
                        ways[index] = way if is_it else None
                if ways[0] is not None and ways[1] is not None:
                    return _difference(ways[0], ways[1])
    return None


def _difference(own: _Way, theirs: _Way) -> Finding | None:
    if own.heads != theirs.heads:
        evidence = f"The reference has {own.heads} heads and the candidate {theirs.heads}."
        return Finding(Cause.HEADS, evidence)
    if own.scale != theirs.scale:
        return Finding(
            Cause.SCALE,
            f"The reference multiplies the attention scores by {own.scale:.4g} and the candidate "
            f"by {theirs.scale:.4g}.",
        )
    return _mask_finding(own.keep, theirs.keep, "attention")


def _as_tokens(tensor: np.ndarray, shape: tuple[int, ...]) -> np.ndarray | None:
    for form in (tensor, tensor.swapaxes(0, 1)) if tensor.ndim > 2 else ():
        if form.shape[:2] == shape[:2] and form.size == math.prod(shape):
            return form.reshape(shape)
    return None


def _projections(
    scene: Scene, side: str
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray, Callable[[np.ndarray], np.ndarray]]]:
    """Queries, keys and values from the latest linear layers, and the layer after them, if any."""
    trace = scene.side(side)[0]
    linear = (
        call
        for call, role in scene.earlier(side)
        if role == "output" and _weight(trace, call, "weight").ndim == 2 and "" in call.outputs
    )
    latest = list(itertools.islice(linear, 4))
    for skipped, count in itertools.product((0, 1), (3, 1)):
        calls = latest[skipped : skipped + count][::-1]
        # The names usually tell the three apart, as "k_proj" or "wq". If not, their order does.
        letters = [
            next((c for c in call.path.split(".")[-1].lower() if c in "qkv"), "") for call in calls
        ]
        if sorted(letters) == ["k", "q", "v"]:
            calls = [calls[letters.index(letter)] for letter in "qkv"]
        parts = [call.outputs[""].value.astype(np.float64) for call in calls]
        if len(parts) < count or any(part.ndim < 3 for part in parts):
            continue
        parts = [part.reshape(*part.shape[:2], -1) for part in parts]
        q, k, v = parts if count == 3 else np.array_split(parts[0], 3, axis=-1)
        if k.shape != v.shape or q.shape[::2] != k.shape[::2]:
            continue
        if not skipped:
            yield q, k, v, lambda context: context
        elif (weight := _weight(trace, latest[0], "weight")).shape[1] == v.shape[-1]:
            bias = _weight(trace, latest[0], "bias")
            yield q, k, v, lambda context: context @ weight.T + bias  # noqa: B023


def _weight(trace: Trace, call: Call, name: str) -> np.ndarray:
    recorded = trace.weights.get(f"{call.path}.{name}")
    return np.zeros(()) if recorded is None else recorded.value


def _attention_masks(
    scene: Scene, queries: tuple[int, ...], keys: int, rows: np.ndarray
) -> list[np.ndarray]:
    """Each mask that fits, and the causal one, as `(examples, 1, rows, keys)`."""
    batch, length = queries
    shape, causal = (batch, 1, length, keys), np.tri(length, keys, dtype=bool)
    forms = []
    for mask in (*_all_masks(scene), causal, ~causal):
        options = [mask[:, :1]] if mask.ndim == 4 else [mask[:, None]] if mask.ndim == 3 else []
        options += [mask[:, None, None], mask[None, None]] if mask.ndim == 2 else []
        for option in options:
            if all(n in (1, full) for n, full in zip(option.shape, shape, strict=True)):
                forms.append(np.broadcast_to(option, shape)[:_EXAMPLES, :, rows])
    return _distinct([form for form in forms if not form.all()])


def _contexts(
    q: np.ndarray, k: np.ndarray, v: np.ndarray, keeps: list[np.ndarray | None]
) -> Iterator[tuple[_Way, np.ndarray]]:
    width = q.shape[-1]
    divisors = [n for n in range(1, min(width, 128) + 1) if width % n == 0]
    for heads in sorted(divisors, key=lambda n: width // n != 64):  # the usual size of a head
        size = width // heads
        queries, keys, values = (
            x.reshape(*x.shape[:2], heads, size).swapaxes(1, 2) for x in (q, k, v)
        )
        scores = queries @ keys.swapaxes(2, 3)
        scales = dict.fromkeys([size**-0.5, 1.0, width**-0.5, 1 / size, size**0.5, heads**-0.5])
        for scale, keep in itertools.product(scales, keeps):
            masked = scale * scores if keep is None else np.where(keep, scale * scores, -np.inf)
            weights = np.exp(masked - masked.max(-1, keepdims=True))
            context = weights / weights.sum(-1, keepdims=True) @ values
            yield _Way(keep, heads, scale), context.swapaxes(1, 2).reshape(q.shape)


def _pooling(scene: Scene) -> Finding | None:
    """A mask that zeroes tokens, or that picks those to take the mean, sum or maximum of."""
    shape = scene.tensors[0].shape
    earlier = (
        recorded.value
        for call, role in scene.earlier("reference")
        for recorded in call.tensors(role).values()
        if shape in (recorded.value.shape, recorded.value.shape[::2])
    )
    masks = _all_masks(scene)
    for tokens in itertools.islice(earlier, 3 if masks else 0):
        keeps: list[np.ndarray | None] = [None]
        for mask in masks:
            if mask.shape == tokens.shape[: mask.ndim] or mask.shape == (*tokens.shape[:-1], 1):
                keeps.append(mask.reshape(mask.shape + (1,) * (tokens.ndim - mask.ndim)))
        made = [_pooled(tokens.astype(np.float64), keep, shape) for keep in keeps]
        for results in zip(*made, strict=True):
            own, theirs = (
                [keep for keep, x in zip(keeps, results, strict=True) if _matches(scene, x, target)]
                for target in scene.tensors
            )
            if own and theirs:
                return _mask_finding(own[0], theirs[0], "result")
    return None


def _pooled(
    tokens: np.ndarray, keep: np.ndarray | None, shape: tuple[int, ...]
) -> list[np.ndarray]:
    kept = np.broadcast_to(True if keep is None else keep, tokens.shape)
    if tokens.shape == shape:
        return [tokens * kept]
    total, largest = (tokens * kept).sum(1), tokens.max(1, where=kept, initial=-np.inf)
    return [total / kept.sum(1), total, np.where(kept.any(1), largest, np.nan)]


def _arguments(scene: Scene) -> Finding | None:
    """For any other use of a mask: the examples that it touches differ, and only those."""
    a, b = scene.tensors
    if a.ndim < 2:
        return None
    differ = ~(np.sqrt(np.square(a - b).reshape(len(a), -1).mean(1)) <= scene.check.allowed)
    own, theirs = (list(_masks(scene.side(side)[1])) for side in SIDES)
    for mask in own if not theirs else ():
        if len(mask) == len(a) and not differ.all():
            rows = mask.reshape(len(a), -1)
            if np.array_equal(differ, rows.any(1) & ~rows.all(1)):
                evidence = (
                    "The candidate's layer is given no mask, and only masked examples differ."
                )
                return Finding(Cause.IGNORED_MASK, evidence)
    return None
