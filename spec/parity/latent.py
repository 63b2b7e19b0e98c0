"""Differences that one call's values and gradients do not show, though a later call would."""

from collections.abc import Iterator

import numpy as np

from spec.parity.causes import weight_finding
from spec.parity.checks import Rounding
from spec.parity.distance import distance, is_float, rms
from spec.parity.pairing import Pairing
from spec.parity.report import Cause, Finding
from spec.parity.tolerances import Tolerance
from spec.parity.trace import Call


def differences(pairing: Pairing, rounding: Rounding) -> Iterator[tuple[str, Finding]]:
    """The layers that are wrong in spite of an agreeing call, and why."""
    owners = pairing.owners()
    called = {path for call in pairing.reference.calls for path in call.paths}
    for name, (a, b) in pairing.weights.items():
        own, theirs, layer = a.value, b.value, name.rpartition(".")[0]
        if not is_float(own) or own.shape != theirs.shape or np.array_equal(own, theirs):
            continue
        allowed = rounding.tolerance * rms(own)
        # A weight that differs where it was read, to the same effect, is in another convention.
        if a.gradient is None:
            unread = bool(owners[name].settings.get("batch_statistics"))
        elif (read := a.gradient != 0).any():
            unread = not read.all() and distance(own[read], theirs[read]) <= allowed
        else:
            unread = layer not in called
        if unread and distance(own, theirs) > allowed:
            cause, evidence = weight_finding(name, own, theirs, allowed)
            yield layer, Finding(cause, f"{evidence} This call did not read what differs.")
    for call, expected, found in _unlike(pairing, "momentum"):
        if call.settings.get("batch_statistics"):
            yield call.path, Finding(Cause.STATISTICS, _momentum(expected, found))


def remarks(pairing: Pairing) -> Iterator[str]:
    """What would differ in training, for models that may be meant only for inference."""
    for call, own, theirs in list(_unlike(pairing, "momentum"))[:1]:
        yield f"Training would differ, first at {call.path!r}. {_momentum(own, theirs)}"
    for call, own, theirs in list(_unlike(pairing, "dropout rate"))[:1]:
        yield (
            f"Training would differ, first at {call.path!r}. The reference's dropout rate is "
            f"{own:g} and the candidate's {theirs:g}."
        )
    for name, (a, b) in pairing.weights.items():
        if (a.gradient is None) != (b.gradient is None):
            side = "candidate" if a.gradient is None else "reference"
            yield f"Training may differ: {name!r} is a parameter only in the {side}."
            break


def _unlike(pairing: Pairing, setting: str) -> Iterator[tuple[Call, float, float]]:
    for call, partner in pairing.calls.items():
        own, theirs = call.settings.get(setting), partner.settings.get(setting)
        if (
            own is not None
            and theirs is not None
            and abs(own - theirs) > Tolerance.FLOAT32_ROUNDING
        ):
            yield call, own, theirs


def _momentum(own: float, theirs: float) -> str:
    return (
        f"The running statistics move {own:g} of the way to a batch's in the reference and "
        f"{theirs:g} in the candidate. PyTorch's momentum={own:g} is Flax's momentum={1 - own:g}."
    )
