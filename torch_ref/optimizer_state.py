"""A live `torch.optim` optimizer, read into a checkpoint's terms and loaded from them."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

import spec
from spec.matching import Match, summarized
from spec.optimizers import OPTIMIZERS, Names
from spec.storage import Tensors
from torch_ref.tensors import check_tensor, from_numpy, to_numpy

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
    for names, group in members(optimizer, parameters):
        settings = {key: _plain(group[key]) for key in kind().settings}
        settings["lr"] = _plain(group.get("initial_lr", group["lr"]))
        if kind is spec.Adagrad:  # PyTorch ignores a group's own value
            settings["initial_accumulator_value"] = optimizer.defaults["initial_accumulator_value"]
        assigned[names] = kind(**settings)
    return next(filter(None, assigned.values()), kind()).regrouped(assigned)


def read_state(optimizer: torch.optim.Optimizer, parameters: Parameters) -> dict[str, Tensors]:
    """The state of each parameter that has taken a step."""
    states: dict[str, Tensors] = {}
    for names, _ in members(optimizer, parameters):
        state = optimizer.state.get(parameters[names], {})
        for key, value in state.items():
            if value is not None and state.get("step") != 0:
                check_tensor(f"the optimizer's {key} for {names[0]!r}", value)
                states.setdefault(names[0], {})[key] = to_numpy(value)
    return states


def read_order(
    optimizer: torch.optim.Optimizer, parameters: Parameters
) -> tuple[tuple[str, ...], ...]:
    """The parameters of each group, which a `state_dict` knows only by their positions."""
    name_of = {parameter: names[0] for names, parameter in parameters.items()}
    return tuple(tuple(name_of[p] for p in group["params"]) for group in optimizer.param_groups)


def problems(
    found: Match, optimizer: torch.optim.Optimizer, parameters: Parameters
) -> Iterator[str]:
    """Why the optimizer's groups cannot take on the checkpoint's settings."""
    groups = dict(members(optimizer, parameters))
    misfits = [
        (n, "not trained before, but trained now") for n in groups if n not in found.settings
    ]
    misfits += [(n, "trained before, but not now") for n in found.settings if n not in groups]
    first: dict[int, Names] = {}
    for names in filter(groups.__contains__, found.settings):
        other = first.setdefault(id(groups[names]), names)
        if any(table.get(names) != table.get(other) for table in (found.settings, found.lrs)):
            misfits.append((names, f"now in one group with {other[0]!r}, whose settings differed"))
    return summarized(misfits)


def load(found: Match, optimizer: torch.optim.Optimizer, parameters: Parameters) -> None:
    """Gives the optimizer the saved settings and state, as its `load_state_dict` does."""
    optimizer.state.clear()
    for names, group in members(optimizer, parameters):
        own, parameter = found.settings[names], parameters[names]
        group.update(own.settings)
        if names in found.lrs:
            group.update(initial_lr=own.lr, lr=found.lrs[names])
        if isinstance(own, spec.Adagrad):
            optimizer.defaults["initial_accumulator_value"] = own.initial_accumulator_value
        for key, array in found.state.get(names, {}).items():
            value = from_numpy(array)
            if key == "step":
                on_device = group.get("fused") or group.get("capturable")
                like = value.to(parameter.device, torch.float32) if on_device else value
            elif own.state_shapes((1,)).get(key) == ():
                # load_state_dict would give it the parameter's type, and so change later steps.
                like = value.to(parameter.device)
            else:
                # Fused kernels read the state in the order of the parameter's memory.
                like = parameter if value.shape == parameter.shape else value.to(parameter)
            optimizer.state[parameter][key] = torch.empty_like(like).copy_(value)


def members(
    optimizer: torch.optim.Optimizer, parameters: Parameters
) -> Iterator[tuple[Names, dict[str, Any]]]:
    """Each parameter that the optimizer trains, with its group."""
    names_of = {parameter: names for names, parameter in parameters.items()}
    seen = set()
    for index, group in enumerate(optimizer.param_groups):
        for parameter in group["params"]:
            if parameter not in names_of:
                raise ValueError(
                    f"the optimizer's group {index} has a parameter of shape "
                    f"{tuple(parameter.shape)} that is not the model's"
                )
            if (names := names_of[parameter]) in seen:
                raise ValueError(f"the optimizer holds {names[0]!r} twice, and so steps it twice")
            seen.add(names)
            if parameter.requires_grad:
                yield names, group


def _plain(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return tuple(map(_plain, value))
    return value.item() if isinstance(value, torch.Tensor) else value
