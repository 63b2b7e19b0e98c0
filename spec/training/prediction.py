"""Running a model over any number of rows in bounded memory."""

from collections.abc import Callable

import numpy as np
from tqdm import tqdm

from spec.arrays import Inputs, Rows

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
