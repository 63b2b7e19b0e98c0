"""What is known at the place where two traces part, for the causes to be tested against."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from spec.parity.checks import Check, Rounding
from spec.parity.distance import SAME, distance
from spec.parity.pairing import Pairing
from spec.parity.report import Finding
from spec.parity.tolerances import UNEXPLAINED, VISIBLE
from spec.parity.trace import Call, Role, Trace

SIDES = ("reference", "candidate")


class Guess(NamedTuple):
    """A cause, and the difference, candidate less reference, that it would make.

    `inherited` is the part of that which was in the layer's input already.
    """

    finding: Finding
    difference: np.ndarray
    inherited: np.ndarray | float = 0.0


@dataclasses.dataclass(frozen=True)
class Scene:
    """The check at `index`, with all that came before it."""

    pairing: Pairing
    rounding: Rounding
    checks: list[Check]
    index: int

    @property
    def check(self) -> Check:
        return self.checks[self.index]

    @functools.cached_property
    def tensors(self) -> tuple[np.ndarray, np.ndarray]:
        """The reference's tensor and the candidate's, in float64 and the reference's layout."""
        return facing(self.check)

    @property
    def scope(self) -> Call:
        """The reference's call whose own code made the tensor."""
        call = self.check.call
        return self.pairing.around(call) if self.check.role == "input" else call

    def side(self, side: str) -> tuple[Trace, Call]:
        """A side's trace, and its call of the scope."""
        if side == "reference":
            return self.pairing.reference, self.scope
        return self.pairing.candidate, self.pairing.calls[self.scope]

    def earlier(self, side: str) -> Iterator[tuple[Call, Role]]:
        """What happened on one side before the tensor was seen, the latest first."""
        call = self.check.call if side == "reference" else self.pairing.calls[self.check.call]
        moments = self.side(side)[0].moments()
        now = (call, self.check.role)
        return reversed(list(itertools.takewhile(lambda moment: moment != now, moments)))

    def recent(self, side: str) -> Iterator[Call]:
        """The calls of one side that ended inside the scope before the tensor was seen."""
        scope = self.side(side)[1]
        inside = itertools.takewhile(lambda moment: moment[0] is not scope, self.earlier(side))
        return (call for call, role in inside if role == "output")

    def sources(self, most: int = 12) -> Iterator[tuple[str, np.ndarray]]:
        """The reference's latest tensors of the same shape, each named by where it arose."""
        found: dict[int, tuple[str, np.ndarray]] = {}
        for call, role in self.earlier("reference"):
            for recorded in call.tensors(role).values():
                if recorded.value.shape == self.tensors[0].shape and len(found) < most:
                    where = repr(call.path) if call.path else "the model"
                    found[id(recorded.value)] = (f"the {role} of {where}", recorded.value)
        return ((phrase, value.astype(np.float64)) for phrase, value in found.values())

    def left_over(self, guess: Guess) -> float:
        """What a guess leaves of the difference, or infinity if that is too much to name it."""
        a, b = self.tensors
        left, whole = distance(a + guess.difference, b), distance(a + guess.inherited, b)
        fits = left < whole / VISIBLE and left <= self.check.allowed + UNEXPLAINED * whole
        return left if fits else np.inf


def facing(check: Check) -> tuple[np.ndarray, np.ndarray]:
    a, b = (check.layout or SAME).apply(*check.arrays())
    return a.astype(np.float64), b.astype(np.float64)
