"""A live `torch.optim.lr_scheduler`, read into a checkpoint's terms and loaded from them."""

import functools
from collections.abc import Iterator
from typing import Any

import torch
from torch.optim import lr_scheduler
from torch.optim.lr_scheduler import LambdaLR, LRScheduler

import spec
from spec.checkpoint import ScheduleState
from spec.matching import Match, rate_problems, schedule_problems
from spec.optimizers import Names
from torch_ref.optimizer_state import Parameters, members
from torch_ref.schedules import learning_rate

SCHEDULERS: dict[type[LRScheduler], type[spec.Schedule]] = {
    lr_scheduler.StepLR: spec.StepLR,
    lr_scheduler.ExponentialLR: spec.ExponentialLR,
    lr_scheduler.CosineAnnealingLR: spec.CosineAnnealingLR,
}

# transformers makes a LambdaLR of one of these functions, with its keywords bound.
_WARMUPS: dict[str, type[spec.Schedule]] = {
    "_get_constant_schedule_with_warmup_lr_lambda": spec.ConstantWarmup,
    "_get_linear_schedule_with_warmup_lr_lambda": spec.LinearWarmup,
    "_get_cosine_schedule_with_warmup_lr_lambda": spec.CosineWarmup,
}
_WARMUP_FIELDS = {
    "num_warmup_steps": "warmup_steps",
    "num_training_steps": "total_steps",
    "num_cycles": "num_cycles",
}


def check_arguments(
    scheduler: LRScheduler | None, optimizer: torch.optim.Optimizer | None, every: int | None
) -> None:
    if every is not None and every < 1:
        raise ValueError(f"scheduler_every must be at least 1, not {every}")
    if scheduler is not None and getattr(scheduler, "optimizer", ...) is not optimizer:
        raise ValueError("scheduler= must drive the optimizer that is passed with it")


def describe(scheduler: LRScheduler, every: int) -> spec.Schedule | None:
    """The schedule by optimizer step, or None if it is code of the user's own."""
    name = type(scheduler).__name__
    if type(scheduler) is LambdaLR:
        schedule = _warmup(scheduler)
    elif kind := SCHEDULERS.get(type(scheduler)):
        schedule = kind(**{field: getattr(scheduler, field) for field in kind.model_fields})
    else:
        raise ValueError(
            f"{name} cannot be carried over; these schedulers can: "
            f"{', '.join(kind.__name__ for kind in (*SCHEDULERS, LambdaLR))}"
        )
    if every == 1:
        return schedule
    if isinstance(schedule, spec.StepLR | spec.ExponentialLR):
        size = every * getattr(schedule, "step_size", 1)
        return spec.StepLR(step_size=size, gamma=schedule.gamma)
    raise ValueError(
        f"a {name} that moves once in {every} steps cannot be carried over; "
        "only StepLR and ExponentialLR can"
    )


def _warmup(scheduler: LambdaLR) -> spec.Schedule | None:
    function, *others = set(scheduler.lr_lambdas)
    if others or not isinstance(function, functools.partial):
        return None
    kind = _WARMUPS.get(getattr(function.func, "__name__", ""))
    if kind is None or function.keywords.keys() - _WARMUP_FIELDS.keys():
        return None
    fields = {_WARMUP_FIELDS[key]: value for key, value in function.keywords.items()}
    # A warm-up is often given as a share of the run, which need not be a whole number of steps.
    whole = all(value % 1 == 0 for key, value in fields.items() if key.endswith("steps"))
    return kind(**fields) if whole else None


def read(
    optimizer: torch.optim.Optimizer,
    parameters: Parameters,
    scheduler: LRScheduler | None,
    every: int | None,
) -> ScheduleState | None:
    """Where a scheduler has taken the rates. Without it, its step is the optimizer's, if known."""
    if scheduler is None and not _is_scheduled(optimizer):
        return None
    lrs = {names[0]: float(group["lr"]) for names, group in members(optimizer, parameters)}
    counts = [int(state["step"]) for state in optimizer.state.values() if "step" in state]
    if scheduler is None:
        return ScheduleState(step=max(counts, default=None), lrs=lrs)
    schedule, name = describe(scheduler, every or 1), type(scheduler).__name__
    moves, count = scheduler.last_epoch, max(counts, default=0)
    if every is None and not count and type(scheduler) in SCHEDULERS:
        raise ValueError(
            f"the optimizer has counted no steps, so nothing shows how often its {name} moves; "
            "set scheduler_every to 1, or to the steps in an epoch"
        )
    if every is None and 0 < 2 * count <= moves:
        raise ValueError(
            f"the optimizer has taken only {count} steps, but its {name} {moves}; a scheduler "
            "that moves several times a step cannot be carried over. If the other steps were "
            "skipped, as by loss scaling, set scheduler_every to 1"
        )
    every = every or 1
    if count >= (moves + 1) * every:
        raise ValueError(
            f"the optimizer has taken {count} steps, but its {name} only {moves}; if that moves "
            "once an epoch, set scheduler_every to the steps in an epoch"
        )
    # The optimizer's count lacks any steps that loss scaling skipped.
    return ScheduleState(step=max(count, moves * every), schedule=schedule, lrs=lrs, every=every)


def saved_rates(checkpoint: spec.Checkpoint, found: Match) -> dict[Names, float]:
    """The rate of each parameter's next step, if a schedule sets it."""
    if (saved := checkpoint.schedule) is None:
        return {}
    return {
        names: found.lrs.get(names, learning_rate(saved.schedule, own.lr, saved.step or 0))
        for names, own in found.settings.items()
    }


def problems(
    checkpoint: spec.Checkpoint,
    found: Match,
    optimizer: torch.optim.Optimizer,
    parameters: Parameters,
    scheduler: LRScheduler | None,
    every: int,
) -> Iterator[str]:
    """Why the scheduler would not go on as the checkpoint's did."""
    if scheduler is None:
        if _is_scheduled(optimizer):
            yield "the optimizer has a scheduler, which would be left behind; pass scheduler="
        return
    schedule = describe(scheduler, every)
    yield from (misfits := list(schedule_problems(checkpoint, schedule)))
    if misfits:
        return
    step = _step(checkpoint)
    factors = dict(zip(map(id, optimizer.param_groups), getattr(scheduler, "lr_lambdas", ())))  # noqa: B905
    groups = dict(members(optimizer, parameters))

    def rate(names: Names) -> float:
        lr = found.settings[names].lr
        if schedule is None:
            return lr * factors[id(groups[names])](step)
        return learning_rate(schedule, lr, step)

    saved = {names: lr for names, lr in saved_rates(checkpoint, found).items() if names in groups}
    yield from rate_problems(found, saved, rate, step)


def position(
    checkpoint: spec.Checkpoint, optimizer: torch.optim.Optimizer, every: int
) -> dict[str, Any]:
    """The part of a scheduler's `state_dict` that moves, once its optimizer is loaded."""
    moves = _step(checkpoint) // every
    return {
        "last_epoch": moves,
        "_step_count": moves + 1,
        "base_lrs": [group.get("initial_lr", group["lr"]) for group in optimizer.param_groups],
        "_last_lr": [group["lr"] for group in optimizer.param_groups],
    }


def _step(checkpoint: spec.Checkpoint) -> int:
    assert checkpoint.schedule is not None
    assert checkpoint.schedule.step is not None
    return checkpoint.schedule.step


def _is_scheduled(optimizer: torch.optim.Optimizer) -> bool:
    return any("initial_lr" in group for group in optimizer.param_groups)
