"""Learning-rate schedules, as factors for `torch.optim.lr_scheduler.LambdaLR`."""

import math
from collections.abc import Callable

import spec
from spec.schedules import Warmup


def build_schedule(schedule: spec.Schedule, lr: float = 1.0) -> Callable[[int], float]:
    """`factor(step)`. Only `eta_min`, a rate of its own, makes the factor depend on `lr`."""
    return lambda step: learning_rate(schedule, lr, int(step)) / lr


def learning_rate(schedule: spec.Schedule | None, lr: float, step: int) -> float:
    """What the schedule makes of `lr` at this step."""
    match schedule:
        case Warmup(warmup_steps=warmup) if step < warmup:
            return lr * (step / warmup)
        case None | spec.ConstantWarmup():
            return lr
        case spec.LinearWarmup(warmup_steps=warmup, total_steps=total):
            return lr * max(0.0, (total - step) / max(1, total - warmup))
        case spec.CosineWarmup(warmup_steps=warmup, total_steps=total, num_cycles=cycles):
            progress = (step - warmup) / max(1, total - warmup)
            return lr * (1 + math.cos(2 * math.pi * cycles * progress)) / 2
        case spec.StepLR(step_size=size, gamma=gamma):
            return lr * gamma ** (step // size)
        case spec.ExponentialLR(gamma=gamma):
            return lr * gamma**step
        case spec.CosineAnnealingLR(T_max=period, eta_min=least):
            return least + (lr - least) * (1 + math.cos(math.pi * step / period)) / 2
    raise TypeError(f"{schedule!r} is not a schedule that can be built")
