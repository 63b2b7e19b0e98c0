"""Measures of a model's outputs against targets, in NumPy."""

import numpy as np
from jaxtyping import Bool, Float

from spec.arrays import Rows
from spec.losses import BCEWithLogits, ClassLoss, Hinge, Loss

HIGHER_IS_BETTER = frozenset({"accuracy", "r2"})


def hits(outputs: Rows, targets: Rows, loss: Loss | None = None) -> Bool[np.ndarray, " counted"]:
    """Whether each prediction is right, for every target that is not ignored."""
    outputs, targets = np.asarray(outputs), np.asarray(targets)
    if outputs.shape == targets.shape:
        one_column = outputs.ndim == 1 or outputs.shape[1] == 1
        if one_column or isinstance(loss, BCEWithLogits | Hinge):
            return ((outputs > 0) == (targets > 0.5)).ravel()
        targets = targets.argmax(1)
    if outputs.ndim < 2 or outputs.shape[:1] + outputs.shape[2:] != targets.shape:
        raise ValueError(f"outputs of shape {outputs.shape} do not fit labels of {targets.shape}")
    ignored = loss.ignore_index if isinstance(loss, ClassLoss) else -100
    return (outputs.argmax(1) == targets)[targets != np.int64(ignored)]


def accuracy(outputs: Rows, targets: Rows, loss: Loss | None = None) -> float:
    """The share of right predictions.

    The prediction is the largest output along axis 1. For a single column of outputs, or when
    `loss` is `BCEWithLogits` or `Hinge`, it is each output's sign.
    """
    return float(hits(outputs, targets, loss).mean())


def r2(outputs: Rows, targets: Rows) -> float:
    """1 - squared error / variance, averaged over the target columns, as in scikit-learn."""
    outputs, targets = _columns(outputs, targets)
    error = np.square(outputs - targets).sum(0)
    spread = np.square(targets - targets.mean(0)).sum(0)
    # A constant column scores 1 if it is predicted exactly, and 0 if not.
    unexplained = np.divide(error, spread, out=np.sign(error), where=spread > 0)
    return float(1 - unexplained.mean())


def mrrmse(outputs: Rows, targets: Rows) -> float:
    """The mean over rows of each row's root mean squared error."""
    outputs, targets = _columns(outputs, targets)
    return float(np.sqrt(np.square(outputs - targets).mean(1)).mean())


def _columns(outputs: Rows, targets: Rows) -> list[Float[np.ndarray, "rows columns"]]:
    pair = [np.asarray(array, np.float64).reshape(len(array), -1) for array in (outputs, targets)]
    if pair[0].shape != pair[1].shape:
        raise ValueError(f"outputs have shape {np.shape(outputs)}, but targets {np.shape(targets)}")
    return pair
