"""A live `torch.optim` optimizer, read into a checkpoint's terms and loaded from them."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

import spec
from spec.checkpoint import ScheduleState
from spec.matching import Match
from spec.optimizers import OPTIMIZERS, Names
from spec.storage import Tensors
from torch_ref.schedules import learning_rate
from torch_ref.tensors import from_numpy, to_numpy

Parameters = dict[Names, nn.Parameter]


def kind_of(optimizer: torch.optim.Optimizer) -> str:
    """The name of the optimizer's class. A subclass could take any step, so it is refused."""
    name = type(optimizer).__name__
    if name not in OPTIMIZERS or type(optimizer) is not getattr(torch.optim, name):
        raise ValueError(
            f"{type(optimizer).__module__}.{name} cannot be carried over; "
            f"these classes of torch.optim can: {', '.join(OPTIMIZERS)}"
        )
    return name


def describe(optimizer: torch.optim.Optimizer, parameters: Parameters) -> spec.Optimizer:
    """The optimizer's settings, with the rates that any scheduler started from."""
    kind = OPTIMIZERS[kind_of(optimizer)]
    assigned: dict[Names, spec.Optimizer | None] = dict.fromkeys(parameters)
    for names, group in _members(optimizer, parameters):
        settings = {key: _plain(group[key]) for key in kind().settings}
        settings["lr"] = _plain(group.get("initial_lr", group["lr"]))
        if kind is spec.Adagrad:  # PyTorch ignores a group's own value
            settings["initial_accumulator_value"] = optimizer.defaults["initial_accumulator_value"]
        assigned[names] = kind(**settings)
    return next(filter(None, assigned.values()), kind()).regrouped(assigned)


def read_state(optimizer: torch.optim.Optimizer, parameters: Parameters) -> dict[str, Tensors]:
    states = {}
    for names, _ in _members(optimizer, parameters):
        state = optimizer.state.get(parameters[names], {})
        tensors = {key: to_numpy(torch.as_tensor(v)) for key, v in state.items() if v is not None}
        if tensors and tensors.get("step") != 0:
            states[names[0]] = tensors
    return states


def read_schedule(
    optimizer: torch.optim.Optimizer,
    parameters: Parameters,
    scheduler: torch.optim.lr_scheduler.LRScheduler | None,
) -> ScheduleState | None:
    """Where a scheduler has taken the rates. Without it, its step is the optimizer's, if known."""
    if scheduler is None and not any("initial_lr" in group for group in optimizer.param_groups):
        return None
    counts = [int(state["step"]) for state in optimizer.state.values() if "step" in state]
    return ScheduleState(
        step=max(counts, default=None) if scheduler is None else scheduler.last_epoch,
        lrs={names[0]: float(group["lr"]) for names, group in _members(optimizer, parameters)},
    )


def problems(
    found: Match, optimizer: torch.optim.Optimizer, parameters: Parameters
) -> Iterator[str]:
    """Why the optimizer's groups cannot take on the checkpoint's settings."""
    members = dict(_members(optimizer, parameters))
    for names in parameters:
        if (found.settings[names] is not None) != (names in members):
            side = "checkpoint" if names in members else "optimizer"
            yield f"{names[0]!r} is frozen in the {side} only"
    first: dict[int, Names] = {}
    for names, group in members.items():
        other = first.setdefault(id(group), names)
        if any(table.get(names) != table.get(other) for table in (found.settings, found.lrs)):
            yield f"{names[0]!r} and {other[0]!r} share a group, but their saved settings differ"


def load(
    found: Match,
    schedule: ScheduleState | None,
    optimizer: torch.optim.Optimizer,
    parameters: Parameters,
) -> None:
    """Gives the optimizer the saved settings and state, as its `load_state_dict` does."""
    saved = optimizer.state_dict() | {"state": {}}
    names_of = {parameter: names for names, parameter in parameters.items()}
    for group, live in zip(saved["param_groups"], optimizer.param_groups, strict=True):
        for index, parameter in zip(group["params"], live["params"], strict=True):
            names = names_of[parameter]
            if (own := found.settings[names]) is None:
                continue
            group |= own.settings
            if isinstance(own, spec.Adagrad):
                optimizer.defaults["initial_accumulator_value"] = own.initial_accumulator_value
            if schedule is not None or "initial_lr" in group:
                group["initial_lr"] = own.lr
            if schedule is not None:
                scheduled = learning_rate(schedule.schedule, own.lr, schedule.step or 0)
                group["lr"] = found.lrs.get(names, scheduled)
            if names in found.state:
                saved["state"][index] = {
                    k: from_numpy(v.copy()) for k, v in found.state[names].items()
                }
    optimizer.load_state_dict(saved)


def _members(
    optimizer: torch.optim.Optimizer, parameters: Parameters
) -> Iterator[tuple[Names, dict[str, Any]]]:
    """Each parameter that the optimizer trains, with its group."""
    names_of = {parameter: names for names, parameter in parameters.items()}
    for index, group in enumerate(optimizer.param_groups):
        for parameter in group["params"]:
            if parameter not in names_of:
                raise ValueError(
                    f"the optimizer's group {index} has a parameter of shape "
                    f"{tuple(parameter.shape)} that is not the model's"
                )
            if parameter.requires_grad:
                yield names_of[parameter], group


def _plain(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return tuple(map(_plain, value))
    return value.item() if isinstance(value, torch.Tensor) else value
