"""Comparing the gradients of two traces whose forward passes agree."""

import collections
import dataclasses
from collections.abc import Iterator

import numpy as np

from spec.parity.checks import Check, Rounding, data
from spec.parity.distance import SHUFFLED, Layout, layouts, resolution, rms
from spec.parity.pairing import Pairing
from spec.parity.tolerances import ERROR_GROWTH, KINK_SHARE
from spec.parity.trace import Call


class BackwardPass:
    """The checks of the gradients, from the output back, given those of the values that agree.

    Attributes:
        kinks: The checks at which rounding had put an element on the other side of a kink.
    """

    def __init__(self, pairing: Pairing, rounding: Rounding, forward: list[Check]) -> None:
        self._pairing, self._rounding, self._forward = pairing, rounding, forward
        self.kinks: list[Check] = []
        self.checks: list[Check] = []
        inherited = before = 0.0
        diverged = False
        for values in self._in_order():
            check = self._gradients(values, inherited, before)
            is_activation = check.role != "weight"
            if not (check.agrees or diverged) and is_activation and self._only_at_kinks(check):
                check.allowed = check.distance
                self.kinks.append(check)
            diverged |= not check.agrees
            if is_activation and not diverged and check.size:
                before = check.size
                if check.distance > ERROR_GROWTH * self._noise(check):
                    # No second run foresaw this error, but the layers before it inherit it.
                    most = np.inf if self.kinks else rounding.tolerance
                    inherited = max(inherited, min(check.error, most))
            self.checks.append(check)

    def _in_order(self) -> Iterator[Check]:
        found = collections.defaultdict(list)
        for check in [*self._forward, *self._weights()]:
            has_gradients = all(r.gradient is not None for r in (check.reference, check.candidate))
            if has_gradients and check.layout and check.layout.kind != "broadcast":
                found[check.call, check.role].append(check)
        for call, role in reversed(list(self._pairing.reference.moments())):
            if role == "output":
                yield from found[call, role]
            else:
                if found[call, role] and self._same_paths(
                    call, found[call, role], found[call, "output"]
                ):
                    yield from found[call, role]
                yield from found[call, "weight"]

    def _weights(self) -> Iterator[Check]:
        """The weights that agree. A tied one comes at its first use, with its whole gradient."""
        owners = self._pairing.owners()
        order = {call: index for index, call in enumerate(self._pairing.reference.calls)}
        first: dict[object, str] = {}
        for name in sorted(self._pairing.weights, key=lambda name: order[owners[name]]):
            first.setdefault(self._pairing.weights[name], name)
        for name in first.values():
            check = self._rounding.check(owners[name], "weight", name, *self._pairing.weights[name])
            if check.agrees:
                yield check

    def _same_paths(self, call: Call, inputs: list[Check], outputs: list[Check]) -> bool:
        """An input's gradients compare only if they flow through the same tensors."""
        paired = {r for check in inputs + outputs for r in (check.reference, check.candidate)}
        return not any(
            recorded not in paired and recorded.gradient is not None and recorded.gradient.any()
            for side in (call, self._pairing.calls[call])
            for recorded in (*data(side.inputs).values(), *side.outputs.values())
        )

    def _noise(self, check: Check) -> float:
        return self._rounding.noise(check.reference.gradient_noise, check.candidate.gradient_noise)

    def _gradients(self, values: Check, inherited: float, before: float) -> Check:
        check = dataclasses.replace(values, backward=True)
        a, b = check.arrays()
        check.size = rms(a)
        # What cancels, as in a saturated tanh, keeps the rounding of the gradient it came from.
        noise = max(self._noise(check), resolution(self._rounding.dtype) * before * (a.size < 100))
        check.allowed = self._rounding.allowed(noise + inherited * check.size, check.size, a.size)
        check.distance = np.inf
        for layout in _fitting(values):
            if (distance := layout.distance(a, b)) < check.distance:
                check.layout, check.distance = layout, distance
            if check.agrees:
                break
        return check

    def _only_at_kinks(self, check: Check) -> bool:
        """Whether the gradients differ only where the last digit decided a ReLU or a maximum."""
        if check.layout is None or not np.isfinite(check.distance):
            return False
        a, b = (array.astype(np.float64) for array in check.layout.apply(*check.arrays()))
        differ = np.abs(a - b) > ERROR_GROWTH * check.allowed
        if not differ.any() or rms(np.where(differ, 0, a - b)) > check.allowed:
            return False
        x, y = (v[differ] for v in check.layout.apply(check.reference.value, check.candidate.value))
        if not (x.any() or y.any()):  # exactly on the kink, so the two slopes there differ
            return False
        if differ.sum() <= KINK_SHARE * differ.size:
            return True
        flipped = np.zeros(differ.shape, bool)
        for other in self._forward:
            if other.layout not in (None, SHUFFLED) and other.reference.value.shape == differ.shape:
                own, theirs = other.layout.apply(*other.arrays())
                flipped |= own.shape == differ.shape and np.sign(own) != np.sign(theirs)
        return bool((flipped[differ] | _reordered(x, y)).all())


def _fitting(values: Check) -> Iterator[Layout]:
    """The layouts in which the values agree. There are several if the values are symmetric."""
    a, b = values.arrays()
    for layout in layouts(a.shape, b.shape):
        if layout == values.layout or (
            layout != SHUFFLED and layout.distance(a, b) <= values.allowed
        ):
            yield layout


def _reordered(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Which elements are so close to another that the two sides rank them differently."""
    order = np.lexsort((y, x))
    swapped = np.sign(np.diff(x[order])) != np.sign(np.diff(y[order]))
    marked = np.zeros(len(x), bool)
    marked[order[:-1][swapped]] = marked[order[1:][swapped]] = True
    return marked
