"""`snapshot` and `restore`, for any `torch.nn.Module`."""

import dataclasses

import torch
from torch import nn
from torch.amp.grad_scaler import GradScaler
from torch.optim.lr_scheduler import LRScheduler

import spec
from spec.checkpoint import LossScale
from spec.matching import Slot, loss_scale_problems, match, refuse_problems
from spec.models.base import config_of
from spec.storage import Tensors
from torch_ref import optimizer_state, scheduler_state
from torch_ref.tensors import from_numpy, named_parameters, named_tensors, numpy_dtype, to_numpy

_SCALER_RULES = ("growth_factor", "backoff_factor", "growth_interval")


def snapshot(
    model: nn.Module,
    optimizer: torch.optim.Optimizer | None = None,
    scheduler: LRScheduler | None = None,
    scaler: GradScaler | None = None,
    *,
    scheduler_every: int | None = None,
) -> spec.Checkpoint:
    """A copy of the model's weights, and of the state of whatever else is given.

    Args:
        model: One from `build_model`, or any `nn.Module`.
        optimizer: A live `torch.optim` optimizer. Parameters that it does not train are frozen.
        scheduler: Its `StepLR`, `ExponentialLR`, `CosineAnnealingLR` or `LambdaLR`.
        scaler: Its loss scaler.
        scheduler_every: Optimizer steps to one step of the scheduler, such as an epoch's. Needed
            if that is not 1, or if the optimizer counts no steps to show that it is.

    Raises:
        ValueError: Naming whatever could not be continued from a checkpoint.
    """
    weights: Tensors = {}
    buffers: list[str] = []
    for names, tensor in named_tensors(model).items():
        weights |= dict.fromkeys(names, to_numpy(tensor))
        buffers += () if isinstance(tensor, nn.Parameter) else names
    checkpoint = spec.Checkpoint(weights, config_of(model), buffers=tuple(buffers))
    scheduler_state.check_arguments(scheduler, optimizer, scheduler_every)
    if optimizer is None:
        return checkpoint
    parameters = named_parameters(model)
    return dataclasses.replace(
        checkpoint,
        optimizer=optimizer_state.describe(optimizer, parameters),
        optimizer_state=optimizer_state.read_state(optimizer, parameters),
        param_groups=optimizer_state.read_order(optimizer, parameters),
        schedule=scheduler_state.read(optimizer, parameters, scheduler, scheduler_every),
        loss_scale=_read_loss_scale(scaler),
    )


def restore(
    checkpoint: spec.Checkpoint,
    model: nn.Module,
    optimizer: torch.optim.Optimizer | None = None,
    scheduler: LRScheduler | None = None,
    scaler: GradScaler | None = None,
    *,
    scheduler_every: int | None = None,
) -> None:
    """Loads a checkpoint in place: all of it, or nothing and an error that lists every misfit.

    The arguments are those of `snapshot`. As with `load_state_dict`, the optimizer and the scaler
    take on the saved settings.
    """
    tensors = named_tensors(model)
    slots = [Slot(names, tuple(t.shape), numpy_dtype(t.dtype)) for names, t in tensors.items()]
    kind = None if optimizer is None else optimizer_state.kind_of(optimizer)
    found = match(checkpoint, slots, kind)
    scheduler_state.check_arguments(scheduler, optimizer, scheduler_every)
    if optimizer is not None:
        parameters = named_parameters(model)
        every = scheduler_every or 1
        refuse_problems(
            [
                *optimizer_state.problems(found, optimizer, parameters),
                *scheduler_state.problems(
                    checkpoint, found, optimizer, parameters, scheduler, every
                ),
                *loss_scale_problems(checkpoint, has_scaler=bool(scaler and scaler.is_enabled())),
            ]
        )
        lrs = scheduler_state.saved_rates(checkpoint, found)
        optimizer_state.load(found._replace(lrs=lrs), optimizer, parameters)
        if scheduler is not None:
            position = scheduler_state.position(checkpoint, optimizer, every)
            scheduler.load_state_dict(scheduler.state_dict() | position)
        if scaler is not None and checkpoint.loss_scale is not None:
            scaler.load_state_dict(scaler_state(checkpoint.loss_scale))
    with torch.no_grad():
        for names, array in found.weights.items():
            tensors[names].copy_(from_numpy(array))


def _read_loss_scale(scaler: GradScaler | None) -> LossScale | None:
    if scaler is None or not (state := scaler.state_dict()):
        return None
    rules = spec.GradScaler(**{key: state[key] for key in _SCALER_RULES})
    return LossScale(scale=state["scale"], growth_tracker=state["_growth_tracker"], scaler=rules)


def scaler_state(saved: LossScale) -> dict[str, float]:
    """What a `GradScaler`'s `state_dict` would give."""
    rules = {key: getattr(saved.scaler, key) for key in _SCALER_RULES}
    return {"scale": saved.scale, "_growth_tracker": saved.growth_tracker, **rules}
