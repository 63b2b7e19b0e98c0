"""Losses, with the arguments and defaults of `torch.nn`, and the targets that each accepts."""

import math
from typing import Literal

import numpy as np
import pydantic

from spec.arrays import Rows, refuse
from spec.base import Probability, Spec
from spec.initializers import Shape


class Loss(Spec):
    """A loss for each element, then its `reduction`."""

    reduction: Literal["mean", "sum", "none"] = "mean"

    def check_shapes(self, name: str, output: Shape, target: Shape) -> None:
        """Refuses targets, called `name` in the message, that would broadcast or not fit."""
        if output != target:
            raise ValueError(
                f"{name} has shape {target}, but {type(self).__name__} needs the shape of the "
                f"model's output, {output}{_reshaping(target, output)}"
            )

    def check_values(self, name: str, output: Shape, target: Rows) -> None:
        """Refuses target values that have no meaning for this loss."""


class MSE(Loss):
    """(output - target)²."""


class Hinge(Loss):
    """max(0, margin - target * output), for targets of -1 and 1."""

    margin: pydantic.NonNegativeFloat = 1.0

    def check_values(self, name: str, output: Shape, target: Rows) -> None:
        refuse(name, target, (target != 1) & (target != -1), "Hinge takes targets of -1 and 1")


class BCEWithLogits(Loss):
    """-(pos_weight * target * log sigmoid(output) + (1 - target) * log sigmoid(-output)).

    `pos_weight` is one number, or one for each position along the last axis.
    """

    pos_weight: pydantic.NonNegativeFloat | tuple[pydantic.NonNegativeFloat, ...] | None = None

    def check_shapes(self, name: str, output: Shape, target: Shape) -> None:
        super().check_shapes(name, output, target)
        if isinstance(self.pos_weight, tuple) and (len(self.pos_weight),) not in (
            (1,),
            output[-1:],
        ):
            raise ValueError(
                f"pos_weight has {len(self.pos_weight)} values, but the output has shape {output}"
            )

    def check_values(self, name: str, output: Shape, target: Rows) -> None:
        refuse(name, target, (target < 0) | (target > 1), "BCEWithLogits takes targets from 0 to 1")


class ClassLoss(Loss):
    """A loss over classes, which lie along axis 1 of the output (axis 0 if it has no other).

    Labels equal to `ignore_index` count for nothing, and the mean divides by the sum of the
    other labels' `weight`.
    """

    weight: tuple[pydantic.NonNegativeFloat, ...] | None = None
    ignore_index: int = pydantic.Field(default=-100, ge=-(2**31), lt=2**31)

    def takes_probabilities(self, output: Shape, target: Shape) -> bool:
        """Whether targets of this shape are a distribution over the classes, not labels."""
        return False

    def check_shapes(self, name: str, output: Shape, target: Shape) -> None:
        axis = class_axis(len(output))
        labels = output[:axis] + output[axis + 1 :]
        if target != labels and not self.takes_probabilities(output, target):
            raise ValueError(
                f"{name} has shape {target}, but for an output of shape {output} "
                f"{type(self).__name__} needs labels of shape {labels}{_reshaping(target, labels)}"
            )
        if self.weight is not None and len(self.weight) != output[axis]:
            raise ValueError(f"weight has {len(self.weight)} values for {output[axis]} classes")

    def check_values(self, name: str, output: Shape, target: Rows) -> None:
        if self.takes_probabilities(output, target.shape):
            # Such as labels in a column, whose loss against a single output is always 0.
            if target.dtype.kind in "biu" and (target.sum(class_axis(len(output))) != 1).any():
                raise ValueError(
                    f"{name} has the output's shape, {output}, but its integers are not one-hot; "
                    "for one output a row, or several labels a row, use BCEWithLogits"
                )
            refuse(name, target, (target < 0) | (target > 1), "probabilities run from 0 to 1")
            return
        if target.dtype.kind not in "iu":
            raise ValueError(f"{name} must hold integer labels, not {target.dtype}")
        classes = output[class_axis(len(output))]
        bad = ((target < 0) | (target >= classes)) & (target != np.int64(self.ignore_index))
        refuse(name, target, bad, f"labels run from 0 to {classes - 1}")


class NLL(ClassLoss):
    """-weight[label] * output[label]. The output must already be log-probabilities."""


class CrossEntropy(ClassLoss):
    """-sum over classes of weight * q * log_softmax(output).

    q is the one-hot label, or the target itself if that has the output's shape, mixed with the
    uniform distribution by `label_smoothing`. The mean over probability targets divides by
    their number, whatever the weights.
    """

    label_smoothing: Probability = 0.0

    def takes_probabilities(self, output: Shape, target: Shape) -> bool:
        if output == target and self.ignore_index >= 0:
            raise ValueError("ignore_index does not apply to probability targets")
        return output == target


def class_axis(ndim: int) -> int:
    """Where PyTorch's losses look for the classes."""
    return min(1, ndim - 1)


def _reshaping(given: Shape, needed: Shape) -> str:
    """The way out, where only an axis of length 1 is at fault."""
    if given[:1] != needed[:1] or not math.prod(given[1:]) == math.prod(needed[1:]) == 1:
        return ""
    return f"; use .reshape({', '.join(map(str, (-1, *needed[1:])))})"
