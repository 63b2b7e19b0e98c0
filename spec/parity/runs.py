"""Comparing two histories, or two checkpoints."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from spec.checkpoint import Checkpoint
from spec.history import History
from spec.optimizers import Optimizer
from spec.parity.causes import weight_finding
from spec.parity.checks import working_dtype
from spec.parity.distance import is_float, resolution, rms
from spec.parity.report import UNKNOWN, Cause, Finding, Report, Row
from spec.parity.tolerances import CANCELLATION, ERROR_GROWTH, USUAL_SIZE, for_dtype, gap


def compare_histories(reference: History, candidate: History) -> Report:
    dtypes = [np.dtype(h.precision or h.losses.dtype) for h in (reference, candidate)]
    dtype = working_dtype(*dtypes)
    limit = float(for_dtype(dtype))
    rows = _column("losses", reference.losses, candidate.losses, limit)
    steps = len(rows)
    for name in dict.fromkeys([*reference.valid, *candidate.valid]):
        own, theirs = (np.array(h.valid.get(name, []), float) for h in (reference, candidate))
        rows += _column(f"valid.{name}", own, theirs, limit)
    rows += _settings(reference, candidate, "epochs", "best_epoch", "stopped_early")
    if not steps:
        return Report(False, "Neither history has a step, so there was nothing to compare.")
    first = next((index for index, row in enumerate(rows) if not row.ok), None)
    if first is None:
        summary = (
            f"The losses of {steps:,} steps agree within {dtype} rounding. The largest error is "
            f"{max(row.error for row in rows[:steps]):.1e}."
        )
        return Report(True, summary, tuple(rows), axis="step")
    row = rows[first]
    report = Report(False, f"The losses agree, but {row.path} differs: {row.what}.", tuple(rows))
    if first < steps:
        finding = _loss_finding(reference.losses, candidate.losses, rows, first, dtypes)
        summary = f"The losses first differ at step {first + 1:,}: {row.what}."
        report = Report(False, summary, tuple(rows), None, *finding, step=first + 1)
    return dataclasses.replace(report, first_divergence=row.path, axis="step")


def _column(name: str, own: np.ndarray, theirs: np.ndarray, limit: float) -> list[Row]:
    """A loss that has fallen to nothing keeps the rounding of the terms that it is made of.

    After a huge start, which is a squared error, that rounding falls with the root of the loss.
    """
    count = min(len(own), len(theirs))
    a, b = own[:count].astype(np.float64), theirs[:count].astype(np.float64)
    sizes = np.where(np.isfinite(a), np.abs(a), 0)
    peaks = np.maximum.accumulate(sizes)
    scales = np.maximum(np.minimum(peaks, USUAL_SIZE), np.sqrt(sizes) * np.sqrt(peaks))
    with np.errstate(all="ignore"):
        errors = np.where(
            a == b, 0, np.nan_to_num(np.abs(a - b) / scales, nan=np.inf, posinf=np.inf)
        )
    rows = [
        Row(f"{name}.{index}", f"{x:.8g} against {y:.8g}", error, limit, error <= limit)
        for index, (x, y, error) in enumerate(
            zip(a.tolist(), b.tolist(), errors.tolist(), strict=True)
        )
    ]
    if len(own) != len(theirs):
        what = f"{len(own):,} values against {len(theirs):,}"
        rows.append(Row(f"{name}.{count}", what, np.inf, limit, False))
    return rows


def _loss_finding(
    own: np.ndarray, theirs: np.ndarray, rows: list[Row], first: int, dtypes: list[np.dtype]
) -> Finding:
    row = rows[first]
    if first == min(len(own), len(theirs)):
        return Finding(None, "One run is longer than the other.")
    if not np.isfinite([own[first], theirs[first]]).all():
        return Finding(Cause.NOT_FINITE, "A loss is NaN or infinite.")
    if resolution(dtypes[1]) > resolution(dtypes[0]) and row.error <= for_dtype(dtypes[1]):
        return Finding(Cause.PRECISION, f"The candidate was trained in {dtypes[1]}.")
    if first == 0:
        hint = "No step had been taken, so look at the weights, the batch, the model or the loss."
    elif first > 1 and row.error <= ERROR_GROWTH * max(before.error for before in rows[:first]):
        hint = (
            "The error grew gradually, from a slight difference or from rounding that training "
            "magnifies. In float64 rounding stays small for much longer."
        )
    else:
        hint = "The error jumps here, so look at the update before it, or at this step's batch."
    return Finding(None, hint)


def _settings(reference: object, candidate: object, *names: str, within: str = "") -> list[Row]:
    """A row for each attribute that differs."""
    pairs = {name: (getattr(reference, name), getattr(candidate, name)) for name in names}
    return [
        Row(f"{within}{name}", f"{a!r} against {b!r}", np.inf, 0.0, False)
        for name, (a, b) in pairs.items()
        if a != b
    ]


def compare_checkpoints(reference: Checkpoint, candidate: Checkpoint) -> Report:
    own, theirs = _tensors(reference), _tensors(candidate)
    notes = []
    if (reference.optimizer is None) != (candidate.optimizer is None):
        own, theirs = reference.weights, candidate.weights
        notes.append("Only one of the two holds an optimizer, so just the weights were compared.")
    # A stock Flax BatchNorm has no such counter, and PyTorch's own loading does without it.
    names = [
        name
        for name in own | theirs
        if not name.endswith("num_batches_tracked") or (name in own and name in theirs)
    ]
    sizes = [rms(tensor) for tensor in reference.weights.values() if is_float(tensor)]
    least = CANCELLATION * min(max(sizes, default=0.0), USUAL_SIZE)
    rows = [
        _row(name, own.get(name), theirs.get(name), least * (name in reference.weights))
        for name in names
    ]
    if not notes:
        rows += _optimizer_rows(reference, candidate)
    if not rows:
        return Report(False, "Neither checkpoint holds a tensor, so there was nothing to compare.")
    largest = max(row.error for row in rows)
    report = Report(True, f"{len(rows)} tensors agree. The largest error is {largest:.1e}.")
    if wrong := [row for row in rows if not row.ok]:
        path, finding = wrong[0].path, Finding(None, "")
        if path in reference.weights and path in candidate.weights:
            finding = weight_finding(path, own[path], theirs[path], wrong[0].limit * rms(own[path]))
        elif path.startswith("optimizer.") and path not in own | theirs:
            finding = Finding(Cause.SETTING, "")
        elif path in own and path in theirs:
            finding = UNKNOWN
        summary = f"{len(wrong)} of {len(rows)} entries differ, first {path!r} ({wrong[0].what})."
        report = Report(False, summary, (), path, *finding)
    return dataclasses.replace(
        report,
        rows=tuple(rows),
        only_in_reference=tuple(name for name in own if name not in theirs),
        only_in_candidate=tuple(name for name in theirs if name not in own),
        notes=tuple(notes),
    )


def _tensors(checkpoint: Checkpoint) -> dict[str, np.ndarray]:
    """A tied parameter's state goes by the first of its names in the alphabet, on either side."""
    first = {name: min(names) for names in checkpoint.tensor_names() for name in names}
    return checkpoint.weights | {
        f"optimizer.{first.get(name, name)}.{key}": tensor
        for name, state in checkpoint.optimizer_state.items()
        for key, tensor in state.items()
    }


def _row(name: str, a: np.ndarray | None, b: np.ndarray | None, least_scale: float) -> Row:
    if a is None or b is None:
        missing = "reference" if a is None else "candidate"
        return Row(name, f"missing from the {missing}", np.inf, 0.0, False)
    limit = (
        float(for_dtype(working_dtype(a.dtype, b.dtype))) if is_float(a) and is_float(b) else 0.0
    )
    error = gap(a, b, least_scale)
    what = f"shape {a.shape}" + (f" against {b.shape}" if a.shape != b.shape else "")
    return Row(name, what, error, limit, error <= limit)


def _optimizer_rows(reference: Checkpoint, candidate: Checkpoint) -> Iterator[Row]:
    own, theirs = _assigned(reference), _assigned(candidate)
    # Buffers have no settings, but a checkpoint does not say which they are. Their state does.
    stepped = reference.optimizer_state.keys() | candidate.optimizer_state.keys()
    shared = [name for name in own if name in theirs and (name in stepped or not stepped)]
    for a, b in dict.fromkeys((own[name], theirs[name]) for name in shared):
        if a is None or b is None or type(a) is not type(b):
            if a != b:
                yield Row(
                    "optimizer.kind", f"{a or 'frozen'} against {b or 'frozen'}", np.inf, 0, False
                )
        else:
            yield from _settings(a, b, *a.settings, within="optimizer.")
    if reference.schedule and candidate.schedule:
        known = [
            name
            for name in ("step", "schedule")
            if None not in (getattr(reference.schedule, name), getattr(candidate.schedule, name))
        ]
        yield from _settings(reference.schedule, candidate.schedule, *known, within="schedule.")
    yield from _settings(reference, candidate, "loss_scale")


def _assigned(checkpoint: Checkpoint) -> dict[str, Optimizer | None]:
    if checkpoint.optimizer is None:
        return {}
    tensors = checkpoint.tensor_names()
    settings = zip(tensors, checkpoint.optimizer.assign(tensors), strict=True)
    return {name: own for names, own in settings for name in names}
