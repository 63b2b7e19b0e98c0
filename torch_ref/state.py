"""`snapshot` and `restore`, for any `torch.nn.Module`."""

import dataclasses

import torch
from torch import nn
from torch.amp.grad_scaler import GradScaler
from torch.optim.lr_scheduler import LRScheduler

import spec
from spec.checkpoint import LossScale
from spec.matching import Slot, match, refuse_problems
from spec.models.base import config_of
from spec.storage import Tensors
from torch_ref import optimizer_state
from torch_ref.tensors import from_numpy, named_parameters, named_tensors, numpy_dtype, to_numpy


def snapshot(
    model: nn.Module,
    optimizer: torch.optim.Optimizer | None = None,
    scheduler: LRScheduler | None = None,
    scaler: GradScaler | None = None,
) -> spec.Checkpoint:
    """A copy of the model's weights and of the state of whatever else is given."""
    weights: Tensors = {}
    for names, tensor in named_tensors(model).items():
        weights |= dict.fromkeys(names, to_numpy(tensor))
    checkpoint = spec.Checkpoint(weights, config_of(model))
    if optimizer is None:
        return checkpoint
    parameters = named_parameters(model)
    scale = None
    if scaler is not None and (state := scaler.state_dict()):
        scale = LossScale(scale=state["scale"], growth_tracker=state["_growth_tracker"])
    return dataclasses.replace(
        checkpoint,
        optimizer=optimizer_state.describe(optimizer, parameters),
        optimizer_state=optimizer_state.read_state(optimizer, parameters),
        schedule=optimizer_state.read_schedule(optimizer, parameters, scheduler),
        loss_scale=scale,
    )


def restore(
    checkpoint: spec.Checkpoint,
    model: nn.Module,
    optimizer: torch.optim.Optimizer | None = None,
    scheduler: LRScheduler | None = None,
    scaler: GradScaler | None = None,
) -> None:
    """Loads a checkpoint in place: all of it, or nothing and an error that lists every misfit."""
    tensors = named_tensors(model)
    slots = [Slot(names, tuple(t.shape), numpy_dtype(t.dtype)) for names, t in tensors.items()]
    found = match(checkpoint, slots, optimizer and optimizer_state.kind_of(optimizer))
    step = checkpoint.schedule and checkpoint.schedule.step
    if optimizer is not None:
        parameters = named_parameters(model)
        problems = list(optimizer_state.problems(found, optimizer, parameters))
        if scheduler is not None and step is None:
            problems.append("it holds no schedule step for the scheduler")
        if scaler is not None and scaler.is_enabled() and checkpoint.loss_scale is None:
            problems.append("it holds no loss scale for the scaler")
        refuse_problems(problems)
        optimizer_state.load(found, checkpoint.schedule, optimizer, parameters)
        if scheduler is not None:
            scheduler.last_epoch = step
            scheduler.base_lrs = [group["initial_lr"] for group in optimizer.param_groups]
            scheduler._last_lr = [group["lr"] for group in optimizer.param_groups]
        if scaler is not None and (scale := checkpoint.loss_scale) is not None:
            saved = {"scale": scale.scale, "_growth_tracker": scale.growth_tracker}
            scaler.load_state_dict(scaler.state_dict() | saved)
    with torch.no_grad():
        for names, array in found.weights.items():
            tensors[names].copy_(from_numpy(array))
