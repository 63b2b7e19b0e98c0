"""Training data that is read batch by batch, in bounded memory."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sized
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

import numpy as np

from spec.arrays import Inputs, as_numbers, check_lengths
from spec.training.batches import Steps, into_steps
from spec.training.engine import Engine
from spec.training.examples import Examples, read_examples
from spec.training.fingerprints import spread, steady_digest

T = TypeVar("T")

_BLOCK_BYTES = 2**24
_BLOCK_STEPS = 1024
_TARGET_KEYS = ("labels", "label", "target")


def is_stream(data: Any) -> bool:
    """Whether `data` yields batches, as a `DataLoader` does, and is not `(inputs, targets)`."""
    is_other = isinstance(data, tuple | list | Mapping | str) or hasattr(data, "shape")
    return isinstance(data, Iterable) and not is_other


class _Block(NamedTuple):
    """Steps of one shape, joined."""

    examples: Examples
    steps: int
    batch_size: int


class Stream:
    """A `Source` over anything that yields its batches anew for each epoch.

    A batch is `(inputs, targets)`, or a mapping with the targets under "labels". The stream
    decides their size and order; if it has `set_epoch`, that is called first.
    """

    def __init__(self, batches: Iterable[Any], engine: Engine, label: str) -> None:
        recipe = engine.recipe
        # Validation data is read once to check it, and again for each score.
        if isinstance(batches, Iterator) and (recipe.epochs > 1 or label != "train"):
            raise ValueError(
                f"{label} can be read only once, but this run reads it several times; "
                "pass something that can be iterated again, such as a DataLoader"
            )
        own_size = getattr(batches, "batch_size", None)
        if label == "train" and own_size and recipe.batch_size not in (None, own_size):
            raise ValueError(
                f"{label} gives batches of {own_size}, but the recipe's batch_size is "
                f"{recipe.batch_size}; make them equal, or leave the recipe's out"
            )
        self._batches, self._engine, self._label = batches, engine, label
        length = _length(batches)
        self.steps_per_epoch = length and -(-length // recipe.accumulate)
        self.epoch = self.epoch_step = 0
        self._blocks: Iterator[Steps] | None = None
        self._waiting: Steps | None = None

    def take(self, first: int, most: int, until_epoch: int) -> Steps:
        if self._blocks is None:
            self._blocks = self._read(self._engine.recipe.accumulate, self.epoch, self.epoch_step)
            self._waiting = next(self._blocks)
        assert self._waiting is not None
        examples, rows, _ = self._waiting
        self.epoch_step += len(rows[:most])
        self._waiting = (
            Steps(examples, rows[most:], 0) if most < len(rows) else next(self._blocks, None)
        )
        if self._waiting is None:
            self.epoch, self.epoch_step, self._blocks = self.epoch + 1, 0, None
        return Steps(examples, rows[:most], first)

    def parts(self) -> Iterator[Examples]:
        """All the rows, a block at a time."""
        return (steps.examples for steps in self._read(accumulate=1, epoch=0, skip=0))

    def fingerprint(self) -> str:
        """The stream's own, or else its length and a sample of any data set that it indexes."""
        if hasattr(self._batches, "fingerprint"):
            return self._batches.fingerprint()
        rows: Any = getattr(self._batches, "dataset", self._batches)
        known = f"{type(rows).__name__} of {_length(rows)} in {_length(self._batches)} batches"
        if not isinstance(getattr(self._batches, "sampler", None), Sized):
            return known
        return f"{known}, {steady_digest(lambda: (rows[i] for i in spread(len(rows))))}"

    def _read(self, accumulate: int, epoch: int, skip: int) -> Iterator[Steps]:
        for part in (self._batches, getattr(self._batches, "sampler", None)):
            if set_epoch := getattr(part, "set_epoch", None):
                set_epoch(epoch)
        batches = map(self._arrays, itertools.islice(self._batches, skip * accumulate, None))
        blocks = _in_blocks(batches, accumulate)
        step = skip
        for examples, steps, batch_size in (
            _prefetched(blocks) if self._engine.prefetches else blocks
        ):
            label = f"{self._label} (from batch {step * accumulate} of epoch {epoch})"
            one_step = np.arange(examples.rows // steps)
            rows = into_steps(one_step, (-(-len(one_step) // batch_size), batch_size))
            starts = len(one_step) * np.arange(steps)[:, None, None]
            yield Steps(
                read_examples(examples, self._engine, label),
                np.where(rows < 0, -1, rows + starts),
                0,
            )
            step += steps
        if step == skip:
            raise ValueError(f"{self._label} is empty: it gave no batches in epoch {epoch}")

    def _arrays(self, batch: Any) -> Examples:
        if isinstance(batch, Mapping) and (
            key := next((k for k in _TARGET_KEYS if k in batch), None)
        ):
            others = {name: array for name, array in batch.items() if name != key}
            batch = others if len(others) > 1 else tuple(others.values()), batch[key]
        if not isinstance(batch, tuple | list) or len(batch) < 2:
            raise TypeError(
                f"each batch of {self._label} must be (inputs, targets), or a mapping with "
                f"'labels', not {type(batch).__name__}"
            )
        *given, targets = batch
        # A DataLoader turns a tuple of inputs into a list.
        if (
            len(given) == 1
            and isinstance(given[0], list)
            and all(map(np.ndim, given[0]))
            and hasattr(targets, "shape")
        ):
            given = given[0]
        name, dtype = f"a batch of {self._label}", self._engine.dtype
        # Copies, because a reader may fill the same buffer again.
        inputs = Inputs.of(given[0] if len(given) == 1 else tuple(given)).map(
            lambda a: as_numbers(name, a, dtype).copy()
        )
        examples = Examples(inputs, as_numbers(name, targets, dtype).copy())
        check_lengths(examples.named())
        return examples


def _in_blocks(batches: Iterator[Examples], accumulate: int) -> Iterator[_Block]:
    def steps() -> Iterator[tuple[Examples, int]]:
        while window := list(itertools.islice(batches, accumulate)):
            yield _joined(window), max(batch.rows for batch in window)

    def shapes(step: tuple[Examples, int]) -> Any:
        return [array.shape for array in step[0].named().values()], step[1]

    for _, alike in itertools.groupby(steps(), shapes):
        for first, batch_size in alike:
            more = min(_BLOCK_STEPS - 1, _BLOCK_BYTES // max(1, first.nbytes))
            block = [first, *(step for step, _ in itertools.islice(alike, more))]
            yield _Block(_joined(block), len(block), batch_size)


def _joined(parts: list[Examples]) -> Examples:
    if len(parts) == 1:
        return parts[0]
    columns = [part.named() for part in parts]
    for name in columns[0]:
        if len(shapes := {column[name].shape[1:] for column in columns}) > 1:
            raise ValueError(
                f"the batches of one accumulated step must be equally wide, but {name} has rows "
                f"of shapes {sorted(shapes)}; pad them all to one length"
            )
    joined = (np.concatenate([column[name] for column in columns]) for name in columns[0])
    return Examples(parts[0].inputs.map(lambda _: next(joined)), next(joined))


def _prefetched(items: Iterator[T]) -> Iterator[T]:
    """Reads the next item on another thread while the caller works on this one."""
    with ThreadPoolExecutor(1) as reader:
        coming = reader.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = reader.submit(next, items, None)
            yield item


def _length(items: Any) -> int | None:
    try:
        return len(items) if isinstance(items, Sized) else None
    except TypeError:  # a DataLoader over an IterableDataset
        return None
