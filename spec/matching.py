"""Strict matching of a checkpoint to a model, done in full before anything is loaded."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from spec.checkpoint import Checkpoint
from spec.initializers import Shape
from spec.messages import bullets, suggestion
from spec.optimizers import Names, Optimizer
from spec.parity.tolerances import Tolerance, gap
from spec.schedules import Schedule
from spec.storage import Tensors

T = TypeVar("T")

# PyTorch's own loading also does without this counter, and a stock Flax BatchNorm has none.
_OPTIONAL = "num_batches_tracked"


class Slot(NamedTuple):
    """A tensor of the model to be loaded, as PyTorch sees it."""

    names: Names
    shape: Shape
    dtype: np.dtype


class Match(NamedTuple):
    """What a checkpoint holds for each slot, under the slot's names.

    `settings` has only what was trained: no buffer, and no frozen parameter.
    """

    weights: dict[Names, np.ndarray]
    settings: dict[Names, Optimizer]
    state: dict[Names, Tensors]
    lrs: dict[Names, float]


def match(checkpoint: Checkpoint, slots: Sequence[Slot], optimizer: str | None = None) -> Match:
    """Pairs the checkpoint with a model, and with an optimizer of the class named.

    Raises:
        ValueError: Listing everything that is missing, extra or of the wrong shape or type.
    """
    if not isinstance(checkpoint, Checkpoint):
        raise TypeError(
            f"restore takes a spec.Checkpoint first, not {type(checkpoint).__name__}; "
            "see snapshot and spec.Checkpoint.load"
        )
    for name, tensor in checkpoint.weights.items():
        if not isinstance(getattr(tensor, "dtype", None), np.dtype):
            raise TypeError(
                f"a Checkpoint holds NumPy arrays, but {name!r} is a {type(tensor).__name__}; "
                "make it with snapshot(model)"
            )
    slot_of = {name: slot.names for slot in slots for name in slot.names}
    # Flax ties an output layer to an embedding by using one array twice, under one name.
    slot_of |= {
        alias: slot_of[name]
        for names in checkpoint.tensor_names()
        for name in names
        for alias in names
        if name in slot_of and alias not in slot_of
    }
    problems = list(_weight_problems(checkpoint.weights, slots, slot_of))
    settings = checkpoint.settings() if optimizer else {}
    if optimizer:
        problems += _optimizer_problems(checkpoint, optimizer, settings, slot_of)
    refuse_problems(problems)

    def by_slot(table: Mapping[str, T]) -> dict[Names, T]:
        return {slot_of[name]: value for name, value in table.items() if name in slot_of}

    return Match(
        by_slot(checkpoint.weights),
        by_slot({names[0]: own for names, own in settings.items() if own}),
        by_slot(checkpoint.optimizer_state),
        by_slot(checkpoint.schedule.lrs if checkpoint.schedule else {}),
    )


def refuse_problems(problems: Sequence[str]) -> None:
    if problems:
        raise ValueError(bullets("the checkpoint does not fit, and nothing was loaded", problems))


def summarized(problems: Iterable[tuple[Names, str]]) -> Iterator[str]:
    """One line for each distinct problem, however many parameters have it."""
    sufferers: dict[str, list[str]] = {}
    for names, problem in problems:
        sufferers.setdefault(problem, []).append(repr(names[0]))
    for problem, listed in sufferers.items():
        more = f" and {len(listed) - 3} more" if len(listed) > 3 else ""
        yield f"{', '.join(listed[:3])}{more}: {problem}"


def schedule_problems(checkpoint: Checkpoint, schedule: Schedule | None) -> Iterator[str]:
    """Why a scheduler cannot take over. `schedule` is what it follows, if that is known."""
    saved = checkpoint.schedule
    if saved is None:
        yield (
            "it was trained without a schedule; to start one, give it "
            "schedule=spec.checkpoint.ScheduleState(step=0) with dataclasses.replace"
        )
    elif saved.step is None:
        yield "its schedule's step is unknown; pass the scheduler to torch_ref.snapshot"
    elif schedule and saved.schedule and schedule != saved.schedule:
        yield f"its schedule is {saved.schedule}, not {schedule}"


def rate_problems(
    found: Match, saved: Mapping[Names, float], rate: Callable[[Names], float], step: int
) -> Iterator[str]:
    """Where the schedule that takes over would not go on from the saved rates."""
    return summarized(
        (names, f"the rate at step {step} is {lr:.6g}, but the new schedule gives {new:.6g}")
        for names, lr in saved.items()
        if gap(lr, new := rate(names), found.settings[names].lr * Tolerance.FLOAT32)
        > Tolerance.FLOAT32
    )


def loss_scale_problems(checkpoint: Checkpoint, *, has_scaler: bool) -> Iterator[str]:
    if checkpoint.loss_scale is None and has_scaler:
        yield "it holds no loss scale for the scaler; pass the scaler to snapshot too"
    if checkpoint.loss_scale is not None and not has_scaler:
        yield (
            "it holds a loss scale, but there is no scaler to take it; pass scaler=, "
            "or go on unscaled from dataclasses.replace(checkpoint, loss_scale=None)"
        )


def _weight_problems(
    weights: Tensors, slots: Sequence[Slot], slot_of: Mapping[str, Names]
) -> Iterator[str]:
    extra = [name for name in weights if name not in slot_of and not name.endswith(_OPTIONAL)]
    missing = False
    for names, shape, dtype in slots:
        found = [(name, weights[name]) for name in names if name in weights]
        if not found and not names[0].endswith(_OPTIONAL):
            missing = True
            yield f"missing: {names[0]!r} of shape {shape}{suggestion(names[0], extra)}"
        for name, tensor in found:
            if tensor.shape != shape:
                yield f"{name!r} has shape {tensor.shape}, but the model's is {shape}"
            elif not _fits(tensor, dtype):
                yield f"{name!r} is {tensor.dtype}, and would lose digits as the model's {dtype}"
            elif tensor is not found[0][1] and not np.array_equal(tensor, found[0][1]):
                yield f"{name!r} and {found[0][0]!r} differ, but the model ties them"
    for name in extra:
        yield f"extra: {name!r} of shape {weights[name].shape}"
    if missing and extra:
        yield "where only the names differ, restore checkpoint.renamed({old: new})"


def _fits(tensor: np.ndarray, dtype: np.dtype) -> bool:
    """Whether every value is the same in `dtype`."""
    with np.errstate(over="ignore", invalid="ignore"):
        return tensor.dtype == dtype or np.array_equal(tensor.astype(dtype), tensor, equal_nan=True)


def _optimizer_problems(
    checkpoint: Checkpoint,
    kind: str,
    settings: Mapping[Names, Optimizer | None],
    slot_of: Mapping[str, Names],
) -> Iterator[str]:
    if checkpoint.optimizer is None:
        yield "it holds no optimizer; restore the model alone"
        return
    if (saved_kind := type(checkpoint.optimizer).__name__) != kind:
        yield f"it holds the state of {saved_kind}, but the optimizer is {kind}"
        return
    owner: dict[Names, Names] = {}
    for names, own in settings.items():
        slots = {slot_of[name] for name in names if name in slot_of}
        if own and len(slots) > 1:
            yield f"{names} were trained as one tied tensor, but the model keeps them apart"
        for slot in slots:
            if (other := owner.setdefault(slot, names)) != names and (own or settings[other]):
                yield f"{other[0]!r} and {names[0]!r} were trained apart, but the model ties them"
        for name in checkpoint.optimizer_state.keys() & names:
            found = {key: tensor.shape for key, tensor in checkpoint.optimizer_state[name].items()}
            if own and found != (needed := own.state_shapes(checkpoint.weights[name].shape)):
                yield f"the optimizer's state for {name!r} is {found}, but {kind} keeps {needed}"
    for name in sorted(checkpoint.optimizer_state.keys() - checkpoint.weights.keys()):
        yield f"the optimizer has state for {name!r}, which is not among the weights"
