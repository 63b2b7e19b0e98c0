"""Comparing two traces: the first layer that diverges, forward and then backward."""

import dataclasses
from collections.abc import Mapping

from spec.parity import causes, latent
from spec.parity.backward import BackwardPass
from spec.parity.checks import Check, Rounding, forward_checks, output_names
from spec.parity.distance import SAME
from spec.parity.pairing import Pairing
from spec.parity.recording import differentiated
from spec.parity.report import UNKNOWN, Cause, Finding, Report
from spec.parity.scene import Scene
from spec.parity.tolerances import UNEXPLAINED
from spec.parity.trace import Call, Trace

_AXIS = "depth: each layer's tensors, forward and then backward"


def compare_traces(reference: Trace, candidate: Trace, names: Mapping[str, str]) -> Report:
    pairing = Pairing.of(reference, candidate, names)
    rounding = Rounding(pairing)
    report = _verdict(pairing, rounding)
    notes = list(report.notes)
    if suggested := pairing.suggested_names():
        notes.append(f"Some layers have the same weights under other names: rename={suggested}")
    elif not report.ok and _has_no_partners(pairing):
        notes.append("No layer has a partner. With a rename map the report can name one.")
    own, theirs = pairing.unpaired()
    return dataclasses.replace(
        report, only_in_reference=own, only_in_candidate=theirs, notes=tuple(notes), axis=_AXIS
    )


def _has_no_partners(pairing: Pairing) -> bool:
    return len(pairing.calls) == 1 < min(len(pairing.reference.calls), len(pairing.candidate.calls))


def _verdict(pairing: Pairing, rounding: Rounding) -> Report:
    model = pairing.reference.calls[0]
    checks = _with_effect(list(forward_checks(pairing, rounding)))
    outputs = [check for check in checks if check.call is model and check.role == "output"]
    if _has_no_partners(pairing) and all(check.agrees for check in checks):
        return Report(False, "The outputs agree, but no layer could be compared.")
    for index, check in enumerate(checks):
        scene = Scene(pairing, rounding, checks, index)
        finding = causes.subtle(scene) if check.agrees else causes.diagnose(scene)
        if finding is None and check in outputs and not _is_laid_out_well(check, checks):
            finding = UNKNOWN
        if finding is not None:
            if finding == UNKNOWN and (start := _start_of_permutation(checks, index)) is not None:
                index, finding = start, causes.permutation(checks[start])
            return _divergence(pairing, checks, index, finding)
    if problem := _unpaired_outputs(model, pairing.calls[model]):
        rows = tuple(check.row(True) for check in checks)
        return Report(False, f"The models return different things: {problem}.", rows, "")
    if not any(check.reference.value.size for check in outputs):
        return Report(False, "The models return no values, so there was nothing to compare.")

    backward = BackwardPass(pairing, rounding, checks)
    checks += backward.checks
    for index, check in enumerate(checks):
        if not check.agrees:
            finding = causes.diagnose(Scene(pairing, rounding, checks, index))
            return _divergence(pairing, checks, index, finding)
    rows = tuple(check.row(True) for check in checks)
    if found := next(latent.differences(pairing, rounding), None):
        path, finding = found
        where = repr(path) if path else "the model"
        summary = f"Values and gradients agree in this call, but {where} will differ in others."
        return Report(False, summary, rows, path, *finding)
    notes = [
        f"Rounding put a few elements on the other side of a kink at {_name(check.call)}. The "
        "gradients before it differ for that reason, and were given more room."
        for check in backward.kinks[:1]
    ]
    summary = (
        f"{len(checks) - len(backward.checks)} values and {len(backward.checks)} gradients in "
        f"{len(pairing.calls)} calls agree within {rounding.dtype} rounding. The output's error "
        f"is {max(check.error for check in outputs):.1e}."
    )
    return Report(True, summary, rows, notes=(*notes, *latent.remarks(pairing)))


def _with_effect(checks: list[Check]) -> list[Check]:
    """Drops an input that is quite another thing but gives the same output, as a padded one."""
    outputs = [check for check in checks if check.role == "output"]
    agreeing = {c.call for c in outputs} - {c.call for c in outputs if not c.agrees}
    return [c for c in checks if c.agrees or c.error < UNEXPLAINED or c.call not in agreeing]


def _is_plain(check: Check) -> bool:
    """Whether the port holds the tensor in a way that right ports commonly do."""
    if check.layout == SAME:  # the same axes in another order call for a transpose, not a reshape
        a, b = ([n for n in array.shape if n != 1] for array in check.arrays())
        return a == b or sorted(a) != sorted(b)
    return check.layout is None or check.layout.kind in ("channels last", "broadcast")


def _is_laid_out_well(output: Check, checks: list[Check]) -> bool:
    """The model's output may be in another layout only if the port has used that all along."""
    shapes = [[n for n in array.shape if n != 1] for array in output.arrays()]
    if output.layout is None or output.layout == SAME:
        return shapes[0] == shapes[1]
    if output.layout.kind == "channels last":
        return any(
            "Conv" in check.call.kind or (check.role == "input" and check.layout == output.layout)
            for check in checks
        )
    return output.layout.kind == "permuted" and checks[0].layout == output.layout


def _start_of_permutation(checks: list[Check], index: int) -> int | None:
    """Where the values began to come in another order, if that is what led up to this check."""
    check = checks[index]
    if check.agrees:
        start = index
    else:
        # Channels last is right for a convolution, but a linear layer reads the last axis.
        misread = check.role == "output" and check.call.kind == "Linear"
        before = checks[index - 1]
        if index == 0 or (_is_plain(before) and (before.layout == SAME or not misread)):
            return None
        start = index - 1
    while start > 0 and not _is_plain(checks[start - 1]):
        start -= 1
    # Inputs with the sequence before the batch are a convention, and no mistake in themselves.
    layout = checks[start].layout
    is_convention = start == 0 and not check.agrees and layout and layout.axes[:2] == (1, 0)
    return None if is_convention else start


def _unpaired_outputs(model: Call, partner: Call) -> str:
    names = output_names(list(model.outputs), list(partner.outputs))
    sides = (("reference", model, set(names)), ("candidate", partner, set(names.values())))
    return "; ".join(
        f"only the {side} returns the output {name!r}"
        for side, call, paired in sides
        for name in differentiated(call.outputs)
        if name not in paired
    )


def _divergence(pairing: Pairing, checks: list[Check], index: int, finding: Finding) -> Report:
    check = checks[index]
    call, name = check.call, _name(check.call)
    calls = [other for other in pairing.reference.calls if other.path == call.path]
    which = f", call {calls.index(call) + 1} of {len(calls)}" if len(calls) > 1 else ""
    if check.role == "input" and call.parent is None and not check.backward:
        where = "The two traces were not given the same input."
        finding = finding if finding.cause == Cause.PERMUTED else Finding(Cause.INPUTS, "")
    elif check.role == ("output" if check.backward else "input"):
        side = "after" if check.backward else "before"
        where = f"The cause lies just {side} it, in the code of {_name(pairing.around(call))}."
    else:
        where = "The cause lies in its own code."
    direction = "backward" if check.backward else "forward"
    differs = "differs" if check.layout is None else f"is off by {check.error:.1e}"
    if finding.cause == Cause.PERMUTED:
        differs = "is in another order"
    subject = f"the {check.what}" if check.backward else f"its {check.what}"
    summary = (
        f"The first divergence is at {name} ({call.kind}{which}), in the {direction} pass: "
        f"{subject} {differs}. {where}"
    )
    rows = tuple(c.row(i < index or (i > index and c.agrees)) for i, c in enumerate(checks))
    outputs = [c for c in checks if c.call.parent is None and c.role == "output"]
    notes = []
    if check.agrees and finding.cause in (Cause.EPS, Cause.GELU):
        notes.append("The error is small enough for rounding, but it follows that formula.")
    if not check.backward and not check.agrees and outputs and all(c.agrees for c in outputs):
        notes.append("On this input the model's own output agrees all the same.")
    return Report(False, summary, rows, call.path, *finding, notes=tuple(notes))


def _name(call: Call) -> str:
    return repr(call.path) if call.path else "the model"
