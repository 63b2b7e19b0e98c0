"""Running a model over any number of rows in bounded memory, and reading outputs for tokens."""

from collections.abc import Callable
from typing import Any

import numpy as np
from tqdm import tqdm

from spec.arrays import Inputs, Rows
from spec.initializers import Shape
from spec.losses import ClassLoss
from spec.models.base import Model

BATCH_SIZE = 512


def in_batches(
    run: Callable[[Inputs], Rows], inputs: Inputs, batch_size: int | None, progress: bool
) -> Rows:
    """The outputs of `run` on each batch, in one array."""
    if batch_size is not None and batch_size < 1:
        raise ValueError(f"batch_size must be at least 1, not {batch_size}")
    rows, size = inputs.rows, batch_size or BATCH_SIZE
    if rows == 0:  # one row of zeros shows the output's shape
        return run(inputs.map(lambda array: np.zeros((1, *array.shape[1:]), array.dtype)))[:0]
    if rows <= size:
        return run(inputs)
    for start in tqdm(range(0, rows, size), unit="batch", delay=2, disable=not progress):
        batch = slice(start, start + size)
        part = run(inputs.map(lambda array: array[batch]))  # noqa: B023
        if start == 0:
            outputs = np.empty((rows, *part.shape[1:]), part.dtype)
        outputs[batch] = part
    return outputs


def without_padding(outputs: Rows, model: Model | None, inputs: Inputs) -> Rows:
    """The outputs, in which those for padding, if the model has any, are set to zero."""
    if model is not None and model.per_token:
        outputs[~inputs.kwargs["attention_mask"]] = 0
    return outputs


def ignored_label(model: Model | None, loss: Any) -> int | None:
    """If the targets are a label for each token, the one that marks a token as not counted."""
    per_token = model is not None and model.per_token
    return loss.ignore_index if per_token and isinstance(loss, ClassLoss) else None


def for_loss(output: Any, model: Model | None, loss: Any, targets: Any) -> Any:
    """An output of either framework, with the classes of each token moved to a loss's axis 1."""
    if ignored_label(model, loss) is None or output.ndim != 3:
        return output
    check_token_labels(targets)
    return output.swapaxes(1, 2)


def check_token_labels(targets: Any) -> None:
    """Refuses probabilities, whose class axis could be mistaken for that of the tokens."""
    if targets.ndim != 2:
        raise ValueError(
            f"the targets have rows of shape {tuple(targets.shape[1:])}, "
            "but must be a label for each token"
        )


def shape_for_loss(row: Shape, model: Model | None, loss: Any) -> Shape:
    """The shape of one row of what `for_loss` gives."""
    return row if ignored_label(model, loss) is None else row[::-1]
