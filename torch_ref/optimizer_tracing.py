"""`trace_optimizer`: the steps of a real `torch.optim` class on fixed gradients."""

import numpy as np
import torch
from torch import nn

import spec
from spec.parity.updates import PARAMETERS, STEPS, OptimizerTrace, Probe, Updates
from spec.recipe import Clip
from torch_ref.optim import clip_gradients
from torch_ref.optimizer_state import describe
from torch_ref.schedules import learning_rate
from torch_ref.tensors import named_parameters


def trace_optimizer(
    optimizer: spec.Optimizer | torch.optim.Optimizer,
    schedule: spec.Schedule | None = None,
    *,
    clip: Clip | None = None,
    model: nn.Module | None = None,
    steps: int = STEPS,
) -> OptimizerTrace:
    """Records a fresh optimizer's updates in float64, to compare with an Optax transformation's.

    Args:
        optimizer: A description, or a `torch.optim` optimizer, of which only the settings are read.
        schedule: A factor on the learning rate.
        clip: Applied to the gradients first.
        model: Gives the parameters their names, which groups need. It is left as it was.
        steps: How many to take. A schedule is compared only that far.
    """
    parameters = None if model is None else named_parameters(model)
    if isinstance(optimizer, torch.optim.Optimizer):
        if schedule is None and any("initial_lr" in group for group in optimizer.param_groups):
            raise ValueError(
                "this optimizer has a scheduler, which cannot be read from it; describe that with "
                "schedule=, such as spec.StepLR(...), or trace an optimizer that has none"
            )
        optimizer = _settings(optimizer, parameters)
    if not isinstance(optimizer, spec.Optimizer):
        raise TypeError(f"optimizer must be a torch.optim one or a description, not {optimizer!r}")
    shapes = (
        PARAMETERS if parameters is None else {n: tuple(p.shape) for n, p in parameters.items()}
    )
    probes = {names: Probe.of(min(names), shape, steps) for names, shape in shapes.items()}
    assigned = dict(zip(probes, optimizer.assign(list(probes)), strict=True))
    if parameters is not None:
        assigned |= {names: None for names, p in parameters.items() if not p.requires_grad}

    def run(settings: dict[tuple[str, ...], spec.Optimizer | None], steps: int) -> Updates:
        live = {names: torch.tensor(probe.start) for names, probe in probes.items()}
        trained = {names: own for names, own in settings.items() if own is not None}
        if not trained:
            raise ValueError("there is nothing to train: every parameter is frozen")
        first = next(iter(trained.values()))
        stepper = getattr(torch.optim, type(first).__name__)(
            [{"params": [live[names]], **own.settings} for names, own in trained.items()],
            **first.settings,
        )
        weights = {names: [probe.start] for names, probe in probes.items()}
        for step in range(steps):
            for group, (names, own) in zip(stepper.param_groups, trained.items(), strict=True):
                group["lr"] = learning_rate(schedule, own.lr, step)
                live[names].grad = torch.tensor(probes[names].gradients[step])
            if clip is not None:
                clip_gradients(clip, stepper)
            stepper.step()
            for names, tensor in live.items():
                weights[names].append(tensor.numpy().copy())
        return {min(names): np.diff(history, axis=0) for names, history in weights.items()}

    def replay(changed: spec.Optimizer, steps: int) -> Updates:
        return run({names: own and changed for names, own in assigned.items()}, steps)

    described = optimizer.regrouped({(min(names),): own for names, own in assigned.items()})
    return OptimizerTrace(run(assigned, steps), described, replay)


def _settings(optimizer: torch.optim.Optimizer, parameters: dict | None) -> spec.Optimizer:
    if parameters is not None:
        return describe(optimizer, parameters)
    members = (p for group in optimizer.param_groups for p in group["params"])
    described = describe(optimizer, {(str(index),): p for index, p in enumerate(members)})
    if described.groups:
        raise ValueError(
            "some parameters are frozen or have settings of their own, so pass `model=`"
        )
    return described
