"""The tensors that two traces are compared on, and how far rounding may take each."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Literal

import numpy as np

from spec.parity.distance import Layout, align, is_float, is_mask, resolution, rms
from spec.parity.pairing import Pairing
from spec.parity.report import Row, share
from spec.parity.tolerances import CANCELLATION, ERROR_GROWTH, for_dtype
from spec.parity.trace import Call, Recorded, Role, Trace


@dataclasses.dataclass(eq=False)
class Check:
    """A tensor of the reference against its partner: their values, or else their gradients."""

    call: Call
    role: Role | Literal["weight"]
    name: str
    reference: Recorded
    candidate: Recorded
    layout: Layout | None
    distance: float
    allowed: float
    size: float
    backward: bool = False

    @property
    def agrees(self) -> bool:
        return self.distance <= self.allowed

    @property
    def error(self) -> float:
        return share(self.distance, self.size)

    @property
    def what(self) -> str:
        if self.role == "weight":
            return f"gradient of {self.name.removeprefix(f'{self.call.path}.')}"
        several = len(self.call.tensors(self.role)) > 1
        tensor = f"{self.role} {self.name}" if several else self.role
        return f"gradient of {tensor}" if self.backward else tensor

    def arrays(self) -> tuple[np.ndarray, np.ndarray]:
        """What was compared, each side in its own layout."""
        a, b = (r.gradient if self.backward else r.value for r in (self.reference, self.candidate))
        return np.asarray(a), np.asarray(b)

    def row(self, ok: bool) -> Row:
        return Row(self.call.path, self.what, self.error, share(self.allowed, self.size), ok)


def working_dtype(reference: np.dtype, candidate: np.dtype) -> np.dtype:
    """The precision to judge at. float32 may face float64, but 16 bits only face their like."""
    return max(reference, min(candidate, np.dtype(np.float32), key=resolution), key=resolution)


class Rounding:
    """Says how far apart rounding alone may put two tensors of these traces."""

    def __init__(self, pairing: Pairing) -> None:
        reference = max(_float_types(pairing.reference), key=resolution)
        self.dtype = working_dtype(reference, min(_float_types(pairing.candidate), key=resolution))
        self.tolerance = float(for_dtype(self.dtype))
        # XLA flushes denormals to zero, so a gradient that has faded this far loses digits.
        wide = np.finfo(np.float64 if self.dtype == np.float64 else np.float32)
        self._faded = float(wide.smallest_normal / wide.eps)
        self._coarser = resolution(self.dtype) / resolution(reference)

    def noise(self, reference: float, candidate: float) -> float:
        """The candidate's rounding counts too, but cannot excuse one that is far less stable."""
        reference *= self._coarser
        return max(reference, min(candidate, ERROR_GROWTH**2 * reference))

    def allowed(self, noise: float, size: float, count: int) -> float:
        """A few elements are a poor sample of the noise, and so get more room."""
        least = self.tolerance / min(math.sqrt(max(count, 1)), ERROR_GROWTH)
        return ERROR_GROWTH * noise + least * size + self._faded

    def check(
        self, call: Call, role: Role | Literal["weight"], name: str, a: Recorded, b: Recorded
    ) -> Check:
        def judged(own: np.ndarray, theirs: np.ndarray) -> Check:
            size = rms(own)
            allowed = self.allowed(self.noise(a.noise, b.noise), size, own.size) * is_float(own)
            return Check(call, role, name, a, b, *align(own, theirs, allowed), allowed, size)

        whole = judged(a.value, b.value)
        if whole.agrees and (bound := _fill_bound(a.value)) is not None:
            return judged(*(np.where(r.value < bound, 0, r.value) for r in (a, b)))
        return whole


def _fill_bound(array: np.ndarray) -> float | None:
    """What parts scores from a mask's fill, such as -1e9, beside which any error would vanish."""
    if not is_float(array) or not array.size:
        return None
    bound = float(array.min()) / 2
    is_fill = -math.inf < bound < -999 and rms(array[array >= bound]) < -bound * CANCELLATION
    return bound if is_fill else None


def _float_types(trace: Trace) -> set[np.dtype]:
    outputs = (r.value for call in trace.calls for r in call.outputs.values())
    return {array.dtype for array in outputs if is_float(array)} or {np.dtype(np.float32)}


def data(tensors: dict[str, Recorded]) -> dict[str, Recorded]:
    """The first tensor, and the other floats that are not masks.

    Masks and positions take another form in nearly every port, and are judged by their effect.
    """
    return {
        name: recorded
        for index, (name, recorded) in enumerate(tensors.items())
        if index == 0 or (is_float(recorded.value) and not is_mask(name, recorded.value))
    }


def forward_checks(pairing: Pairing, rounding: Rounding) -> Iterator[Check]:
    """A check for each tensor that has a partner, in the order the reference computed them."""
    for call, role in pairing.reference.moments():
        if call in pairing.calls:
            own, theirs = call.tensors(role), pairing.calls[call].tensors(role)
            if call.parent is None and role == "output":
                for name, partner in output_names(list(own), list(theirs)).items():
                    yield rounding.check(call, role, name, own[name], theirs[partner])
            else:
                yield from _matched(call, role, data(own), data(theirs), rounding)


def output_names(own: list[str], theirs: list[str]) -> dict[str, str]:
    """The partner of each output of the model: that of the same name, or else in the same place."""
    rest = zip(
        [n for n in own if n not in theirs], [n for n in theirs if n not in own], strict=False
    )
    partners = dict(rest) | {name: name for name in own if name in theirs}
    return {name: partners[name] for name in own if name in partners}


def _matched(
    call: Call,
    role: Role,
    own: dict[str, Recorded],
    theirs: dict[str, Recorded],
    rounding: Rounding,
) -> list[Check]:
    """Ports name and order arguments as they like, so tensors that agree are paired first."""
    checks: dict[str, Check] = {}
    left = dict(theirs)
    for name, recorded in own.items():
        for partner in sorted(left, key=lambda partner: partner != name):
            if (check := rounding.check(call, role, name, recorded, left[partner])).agrees:
                checks[name] = check
                del left[partner]
                break
    for place, name in enumerate(own):
        if name not in checks and left:
            partner = name if name in left else next(iter(left))
            a, b = own[name].value, left[partner].value
            are_first = place == 0 and partner == next(iter(theirs))
            alike = a.size == b.size and (partner == name or len(own) == len(theirs))
            if alike or are_first:
                checks[name] = rounding.check(call, role, name, own[name], left.pop(partner))
    return [checks[name] for name in own if name in checks]
