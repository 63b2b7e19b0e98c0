"""A whole training recipe, and the parts of it that stand around the optimizer's step."""

from typing import Literal, Self

import pydantic

from spec.base import Seed, Spec
from spec.losses import Loss
from spec.optimizers import Optimizer
from spec.schedules import Schedule

Metric = Literal["accuracy", "r2", "mrrmse"]
Precision = Literal["bfloat16", "float16"]


class ClipNorm(Spec):
    """Scales all gradients by min(1, max_norm / (norm + 1e-6)), with one 2-norm over them all."""

    max_norm: pydantic.PositiveFloat


class ClipValue(Spec):
    """Holds each element of each gradient within ±`clip_value`."""

    clip_value: pydantic.PositiveFloat


Clip = ClipNorm | ClipValue


class GradScaler(Spec):
    """Loss scaling, as `torch.amp.GradScaler` does it.

    A gradient that is not finite skips the step and multiplies the scale by `backoff_factor`.
    `growth_interval` good steps in a row multiply it by `growth_factor`.
    """

    init_scale: pydantic.PositiveFloat = 2.0**16
    growth_factor: float = pydantic.Field(default=2.0, gt=1)
    backoff_factor: float = pydantic.Field(default=0.5, gt=0, lt=1)
    growth_interval: pydantic.PositiveInt = 2000


class EarlyStopping(Spec):
    """Ends the run on a validation metric, and leaves the model with its best weights.

    The run stops after `patience` validations in a row without a gain above `min_delta`, or once
    the metric reaches `target`. Higher is better for accuracy and r2, lower for the others.
    """

    metric: Literal["loss"] | Metric = "loss"
    patience: pydantic.PositiveInt | None = None
    target: float | None = None
    min_delta: pydantic.NonNegativeFloat = 0.0

    @pydantic.model_validator(mode="after")
    def _check_rule(self) -> Self:
        if self.patience is None and self.target is None:
            raise ValueError("give a patience, a target or both")
        return self


class Recipe(Spec):
    """How to train. One recipe takes the same steps in both frameworks.

    Attributes:
        loss: None if `fit` is given a function instead.
        optimizer: None if `fit` is given the framework's own instead.
        batch_size: Rows that pass through the model at once; None is all of them.
        accumulate: Batches to an optimizer step, which equals one step on all their rows.
        seed: Decides the order of the rows and the dropout masks.
        precision: The type that linear and convolutional layers compute in while training.
        scaler: Loss scaling. With float16 it defaults to `GradScaler()`.
        metrics: Measured on the validation set, beside its loss.
        validate_every: Epochs from one validation and callback to the next.
    """

    loss: Loss | None = None
    optimizer: Optimizer | None = None
    batch_size: pydantic.PositiveInt | None = None
    epochs: pydantic.PositiveInt = 1
    seed: Seed = 0
    shuffle: bool = True
    schedule: Schedule | None = None
    accumulate: pydantic.PositiveInt = 1
    clip: Clip | None = None
    precision: Precision | None = None
    scaler: GradScaler | None = None
    metrics: tuple[Metric, ...] = ()
    validate_every: pydantic.PositiveInt = 1
    early_stopping: EarlyStopping | None = None

    @pydantic.field_validator("loss", "optimizer", "schedule")
    @classmethod
    def _check_kind(cls, part: Spec | None) -> Spec | None:
        if type(part) in (Loss, Optimizer, Schedule):
            raise ValueError(f'it must say which {type(part).__name__}; a dict does so with "kind"')
        return part

    @pydantic.model_validator(mode="after")
    def _check_reduction(self) -> Self:
        if self.loss is not None and self.loss.reduction == "none":
            raise ValueError("training needs one number: use the reduction 'mean' or 'sum'")
        return self

    @property
    def loss_scaling(self) -> GradScaler | None:
        """The scaler in force."""
        return self.scaler or (GradScaler() if self.precision == "float16" else None)
