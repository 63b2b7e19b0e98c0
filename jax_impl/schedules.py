"""Learning-rate schedules that agree with PyTorch's and Hugging Face's at every step."""

import math
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float, Int

import spec
from spec.schedules import Warmup


def build_schedule(
    schedule: spec.Schedule, lr: float = 1.0
) -> Callable[[ArrayLike], Float[Array, "..."]]:
    """`factor(step)`. Only `eta_min`, a rate of its own, makes the factor depend on `lr`."""
    return lambda step: learning_rate(schedule, lr, jnp.asarray(step)) / lr


def learning_rate(
    schedule: spec.Schedule | None, lr: float, step: Int[Array, "*steps"]
) -> Float[Array, "*steps"]:
    """What the schedule makes of `lr` at this step."""
    # Steps are subtracted and divided as they are: `1 - step / total` loses digits in float32.
    step = step.astype(float)
    match schedule:
        case None:
            return jnp.full_like(step, lr)
        case Warmup(warmup_steps=warmup):
            return lr * jnp.where(
                step < warmup, step / max(1, warmup), _after_warmup(schedule, step)
            )
        case spec.StepLR(step_size=size, gamma=gamma):
            return lr * jnp.exp(step // size * math.log(gamma))
        case spec.ExponentialLR(gamma=gamma):
            return lr * jnp.exp(step * math.log(gamma))
        case spec.CosineAnnealingLR(T_max=period, eta_min=least):
            return least + (lr - least) * _cosine(step % (2 * period) / (2 * period))
    raise TypeError(f"{schedule!r} is not a schedule that can be built")


def _after_warmup(schedule: Warmup, step: Float[Array, "*steps"]) -> Float[Array, "*steps"]:
    match schedule:
        case spec.LinearWarmup(warmup_steps=warmup, total_steps=total):
            return jnp.maximum(0, (total - step) / max(1, total - warmup))
        case spec.CosineWarmup(warmup_steps=warmup, total_steps=total, num_cycles=cycles):
            return _cosine(cycles * (step - warmup) / max(1, total - warmup))
    return jnp.ones_like(step)


def _cosine(cycles: Float[Array, "*steps"]) -> Float[Array, "*steps"]:
    """(1 + cos(2π * cycles)) / 2, in a form that does not cancel near zero."""
    return jnp.square(jnp.sin(math.pi * (0.5 - cycles % 1)))
