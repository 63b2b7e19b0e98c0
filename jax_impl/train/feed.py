"""Gathering the rows of many steps into the few fixed shapes that get compiled.

Rows are gathered on the host, a few megabytes at a time, while the device works on the ones
before. So the data is never copied whole, and no compiled shape depends on its length.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Int

from jax_impl.gradients import Batch
from jax_impl.packing import Layout, Shape, Texts, first_tokens
from jax_impl.train.placement import Placement
from jax_impl.transfer import aligned_empty
from spec.arrays import Rows
from spec.training.batches import Steps
from spec.training.examples import Examples
from spec.training.prediction import check_token_labels

_BYTES_A_CALL = 2**23
MOST_STEPS_A_CALL = 1024
# The empty parts that fill a stack up are never run.
_PARTS_A_STACK = 32
_PACKED_STEPS_A_CALL = 8


class Call(NamedTuple):
    """The data of some `steps`: stacks with leading axes `(steps, batches, rows)`.

    The step axis may be longer than that. If it is 1, every step takes that same data.
    """

    stacks: tuple[Batch, ...]
    steps: int


class Feed:
    """Turns steps into calls.

    With `pads`, a short batch is filled up with rows that the loss leaves out, and so needs no
    program of its own. That is only sound if no row's output depends on another.
    """

    def __init__(self, placement: Placement, *, pads: bool) -> None:
        self._placement = placement
        self._pads = pads
        self._whole: tuple[Examples, tuple[Batch, ...]] | None = None

    def calls(self, steps: Steps) -> Iterator[Call]:
        examples, rows = steps.examples, steps.rows
        if steps.whole:
            if self._whole is None or self._whole[0] is not examples:
                self._whole = examples, jax.device_put(self._stacks(examples, rows[:1], 1))
            for start in range(0, len(rows), MOST_STEPS_A_CALL):
                yield Call(self._whole[1], min(MOST_STEPS_A_CALL, len(rows) - start))
            return
        step_bytes = rows[0].size * sum(array[0].nbytes for array in jax.tree.leaves(examples))
        capacity = int(np.clip(_BYTES_A_CALL // step_bytes, 1, MOST_STEPS_A_CALL))
        sizes = np.zeros(len(rows)) if self._pads else (rows >= 0).sum((1, 2))
        for alike in np.split(rows, np.flatnonzero(np.diff(sizes)) + 1):
            for start in range(0, len(alike), capacity):
                part = alike[start : start + capacity]
                yield Call(self._stacks(examples, part, capacity), len(part))

    def _stacks(
        self, examples: Examples, rows: Int[np.ndarray, "steps batches size"], capacity: int
    ) -> tuple[Batch, ...]:
        if self._pads:
            real = np.zeros((capacity, *rows.shape[1:]), bool)
            real[: len(rows)] = rows >= 0
            filled = np.where(rows >= 0, rows, rows[:, :1, :1])
            stacks = [_gather(examples, filled, capacity)._replace(real=real)]
        else:
            full, remainder = divmod((rows[0] >= 0).sum(), rows.shape[2])
            parts = rows[:, :full], rows[:, full : full + 1, :remainder]
            stacks = [_gather(examples, part, capacity) for part in parts if part.size]
        return self._placement.put(tuple(stacks), rows_axis=2)


class PackingFeed:
    """Turns the texts of a step into stacks of packed parts, whose gradients add up to the step's.

    The parts depend on that step alone, so a resumed run repeats it bit for bit. With
    `ignore_index`, the targets are a label for each token. Without, there is one for each text.
    """

    def __init__(self, placement: Placement, ignore_index: int | None) -> None:
        self._placement = placement
        self._ignore_index = ignore_index

    def calls(self, steps: Steps) -> Iterator[Call]:
        planned = (self._parts(steps.examples, rows) for rows in steps.rows)
        for _, alike in itertools.groupby(planned, lambda step: [(s, len(step[s])) for s in step]):
            while group := list(itertools.islice(alike, _PACKED_STEPS_A_CALL)):
                stacks = tuple(_stacked([step[shape] for step in group]) for shape in group[0])
                yield Call(self._placement.put(stacks, rows_axis=2), len(group))

    def _parts(
        self, examples: Examples, rows: Int[np.ndarray, "batches size"]
    ) -> dict[Shape, list[Batch]]:
        inputs, targets = examples.take(rows[rows >= 0])
        if self._ignore_index is None:
            wanted, targets = first_tokens(inputs), targets[:, None]
        else:
            check_token_labels(targets)
            wanted = targets != np.int64(self._ignore_index)
            wanted[0, 0] |= not wanted.any()  # an ignored label, for PyTorch's loss of 0 / 0
        texts = Texts(inputs, wanted)

        def part(shape: Shape, layout: Layout) -> Batch:
            packed, members, where = texts.pack(shape, layout)
            dtype = jax.dtypes.canonicalize_dtype(targets.dtype)
            spread = np.zeros((shape.outputs, *targets.shape[2:]), dtype)
            spread[where] = targets[members][wanted[members, : targets.shape[1]]]
            return Batch(packed, spread, np.isin(np.arange(shape.outputs), where))

        def parts(shape: Shape, layouts: list[Layout]) -> list[Batch]:
            empty = -len(layouts) % _PARTS_A_STACK if layouts else _PARTS_A_STACK
            return [part(shape, layout) for layout in layouts] + [part(shape, [])] * empty

        return {s: parts(s, layouts) for s, layouts in texts.for_training(rows.shape[1]).items()}


def _stacked(steps: list[list[Batch]]) -> Batch:
    def stack(*arrays: np.ndarray) -> np.ndarray:
        shape = _PACKED_STEPS_A_CALL, len(steps[0]), *arrays[0].shape
        stacked = aligned_empty(shape, arrays[0].dtype)
        stacked[: len(steps)] = np.reshape(arrays, (len(steps), *shape[1:]))
        return stacked

    return jax.tree.map(stack, *itertools.chain.from_iterable(steps))


def _gather(
    examples: Examples, rows: Int[np.ndarray, "steps batches size"], capacity: int
) -> Batch:
    def take(array: Rows) -> np.ndarray:
        dtype = jax.dtypes.canonicalize_dtype(array.dtype)
        taken = aligned_empty((capacity, *rows.shape[1:], *array.shape[1:]), dtype)
        if array.dtype == dtype and array.flags.c_contiguous:
            # The rows are in range, and only "clip" writes straight into `out`.
            np.take(array, rows, axis=0, out=taken[: len(rows)], mode="clip")
        else:
            taken[: len(rows)] = array[rows]
        return taken

    return Batch(examples.inputs.map(take), take(examples.targets))
