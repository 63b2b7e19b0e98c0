"""Learning-rate schedules: a factor on the optimizer's `lr` at step t = 0, 1, 2, ...

t counts optimizer steps, not epochs, and goes on counting when loss scaling skips a step.
"""

import pydantic

from spec.base import Spec


class Schedule(Spec):
    """A multiplier on the learning rate as a function of the step."""


class Warmup(Schedule):
    """Hugging Face's schedules, which rise as t / warmup_steps and then go their own way."""

    warmup_steps: pydantic.NonNegativeInt


class ConstantWarmup(Warmup):
    """After the warm-up, 1."""


class LinearWarmup(Warmup):
    """After the warm-up, max(0, (total_steps - t) / max(1, total_steps - warmup_steps))."""

    total_steps: pydantic.NonNegativeInt


class CosineWarmup(Warmup):
    """After the warm-up, (1 + cos(2π * num_cycles * progress)) / 2, even past `total_steps`.

    progress is (t - warmup_steps) / max(1, total_steps - warmup_steps).
    """

    total_steps: pydantic.NonNegativeInt
    num_cycles: pydantic.NonNegativeFloat = 0.5


class StepLR(Schedule):
    """gamma ** (t // step_size)."""

    step_size: pydantic.PositiveInt
    gamma: pydantic.PositiveFloat = 0.1


class ExponentialLR(Schedule):
    """gamma ** t."""

    gamma: pydantic.PositiveFloat


class CosineAnnealingLR(Schedule):
    """The rate is eta_min + (lr - eta_min) * (1 + cos(π * t / T_max)) / 2, rising after `T_max`.

    As in PyTorch, `eta_min` is a learning rate, not a fraction of one.
    """

    T_max: pydantic.PositiveInt
    eta_min: pydantic.NonNegativeFloat = 0.0
