"""Strict matching of a checkpoint to a model, done in full before anything is loaded."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from spec.checkpoint import Checkpoint
from spec.initializers import Shape
from spec.messages import bullets, suggestion
from spec.optimizers import Names, Optimizer
from spec.storage import Tensors

# PyTorch's own loading also does without this counter, and a stock Flax BatchNorm has none.
_OPTIONAL = "num_batches_tracked"


class Slot(NamedTuple):
    """A tensor of the model to be loaded, as PyTorch sees it."""

    names: Names
    shape: Shape
    dtype: np.dtype


class Match(NamedTuple):
    """What a checkpoint holds for each slot, under the slot's names."""

    weights: dict[Names, np.ndarray]
    settings: dict[Names, Optimizer | None]
    state: dict[Names, Tensors]
    lrs: dict[Names, float]


def match(checkpoint: Checkpoint, slots: Sequence[Slot], optimizer: str | None = None) -> Match:
    """Pairs the checkpoint with a model, and with an optimizer of the class named.

    Raises:
        ValueError: Listing everything that is missing, extra or of the wrong shape or type.
    """
    refuse_problems(
        [
            *_weight_problems(checkpoint.weights, slots),
            *(_optimizer_problems(checkpoint, slots, optimizer) if optimizer else ()),
        ]
    )
    settings: dict[str, Optimizer | None] = {}
    if optimizer and checkpoint.optimizer:
        tensors = checkpoint.tensor_names()
        for names, own in zip(tensors, checkpoint.optimizer.assign(tensors), strict=True):
            settings |= dict.fromkeys(names, own)
    lrs = checkpoint.schedule.lrs if checkpoint.schedule else {}
    tables = (checkpoint.weights, settings, checkpoint.optimizer_state, lrs)
    return Match(*(_by_slot(table, slots) for table in tables))


def refuse_problems(problems: Sequence[str]) -> None:
    if problems:
        raise ValueError(bullets("the checkpoint does not fit, and nothing was loaded", problems))


def _by_slot(table: Mapping[str, object], slots: Sequence[Slot]) -> dict:
    return {slot.names: table[name] for slot in slots for name in slot.names if name in table}


def _weight_problems(weights: Tensors, slots: Sequence[Slot]) -> Iterator[str]:
    known = {name for slot in slots for name in slot.names}
    extra = [name for name in weights if name not in known and not name.endswith(_OPTIONAL)]
    for names, shape, dtype in slots:
        found = [(name, weights[name]) for name in names if name in weights]
        if not found and not names[0].endswith(_OPTIONAL):
            yield f"missing: {names[0]!r} of shape {shape}{suggestion(names[0], extra)}"
        for name, tensor in found:
            if tensor.shape != shape:
                yield f"{name!r} has shape {tensor.shape}, but the model's is {shape}"
            elif not _fits(tensor, dtype):
                yield f"{name!r} is {tensor.dtype}, which the model's {dtype} would narrow"
            elif tensor is not found[0][1] and not np.array_equal(tensor, found[0][1]):
                yield f"{name!r} and {found[0][0]!r} differ, but the model ties them"
    for name in extra:
        yield f"extra: {name!r} of shape {weights[name].shape}"


def _fits(tensor: np.ndarray, dtype: np.dtype) -> bool:
    if tensor.dtype.kind in "iu" and dtype.kind in "iu":
        return np.array_equal(tensor.astype(dtype), tensor)
    return np.can_cast(tensor.dtype, dtype)


def _optimizer_problems(checkpoint: Checkpoint, slots: Sequence[Slot], kind: str) -> Iterator[str]:
    saved = checkpoint.optimizer
    if saved is None:
        yield "it holds no optimizer; restore the model alone"
        return
    if type(saved).__name__ != kind:
        yield f"it holds the state of {type(saved).__name__}, but the optimizer is {kind}"
        return
    tensors = checkpoint.tensor_names()
    for names, own in zip(tensors, saved.assign(tensors), strict=True):
        if sum(not set(names).isdisjoint(slot.names) for slot in slots) > 1:
            yield f"{names} are trained as one tied tensor, but the model keeps them apart"
        for name in checkpoint.optimizer_state.keys() & names:
            found = {key: tensor.shape for key, tensor in checkpoint.optimizer_state[name].items()}
            if own and found != (needed := own.state_shapes(checkpoint.weights[name].shape)):
                yield f"the optimizer's state for {name!r} is {found}, but {kind} keeps {needed}"
    for names, _, _ in slots:
        if len(checkpoint.optimizer_state.keys() & names) > 1:
            yield f"{names} are trained apart, but the model ties them"
