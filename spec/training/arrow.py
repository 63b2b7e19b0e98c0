"""A `datasets` set, memory-mapped or streaming, as a stream of batches."""

import hashlib
from collections.abc import Iterator, Mapping
from typing import Any

import datasets
import numpy as np
import pyarrow as pa

from spec.arrays import Rows
from spec.recipe import Recipe
from spec.training.batches import row_order
from spec.training.fingerprints import SAMPLED_ROWS, spread, steady_digest
from spec.training.prediction import BATCH_SIZE

_WINDOW_BYTES = 2**25

Columns = dict[str, Rows]


def in_batches(dataset: Any, recipe: Recipe, label: str) -> "_Batches":
    """The recipe's batches of a training set, or any of a validation set, in their order."""
    if isinstance(dataset, Mapping):
        raise TypeError(f"{label} holds the splits {list(dataset)}; pick one, as in data['train']")
    if label != "train":
        recipe = recipe.replace(batch_size=BATCH_SIZE, shuffle=False)
    if recipe.batch_size is None:
        raise ValueError(f"{label} is read batch by batch, so the recipe needs a batch_size")
    kind = _Mapped if isinstance(dataset, datasets.Dataset) else _Streamed
    return kind(dataset, recipe.batch_size, recipe.seed if recipe.shuffle else None, label)


class _Batches:
    """Reads a window of many batches at a time, since a read costs far more than a row."""

    def __init__(self, dataset: Any, batch_size: int, seed: int | None, label: str) -> None:
        self.batch_size = batch_size
        self._dataset, self._seed, self._label = dataset, seed, label
        self._tables = dataset.with_format("arrow")
        self._epoch = 0

    def set_epoch(self, epoch: int) -> None:
        self._epoch = epoch

    def __iter__(self) -> Iterator[Columns]:
        for window in self._windows():
            for start in range(0, _rows(window), self.batch_size):
                yield {name: rows[start : start + self.batch_size] for name, rows in window.items()}

    def _windows(self) -> Iterator[Columns]:
        raise NotImplementedError

    def _window_rows(self, first: Columns) -> int:
        row_bytes = sum(rows[:1].nbytes for rows in first.values())
        return self.batch_size * max(1, _WINDOW_BYTES // max(1, row_bytes * self.batch_size))

    def _columns(self, table: pa.Table) -> Columns:
        return {
            name: _as_array(f"column {name!r} of {self._label}", column.combine_chunks())
            for name, column in zip(table.column_names, table.columns, strict=True)
        }


class _Mapped(_Batches):
    """A `Dataset`, whose rows come in the order that arrays' would."""

    def __len__(self) -> int:
        return -(-len(self._dataset) // self.batch_size)

    def fingerprint(self) -> str:
        """A digest of the length and of evenly spaced rows, before any transform."""
        rows = len(self._tables)
        sample = self._tables[spread(rows)].to_pydict()
        return hashlib.sha256(repr((rows, sample)).encode()).hexdigest()

    def __iter__(self) -> Iterator[Columns]:
        if self._dataset.format["type"] != "custom":
            return super().__iter__()
        return (self._dataset[rows] for rows in self._orders(self.batch_size))

    def _windows(self) -> Iterator[Columns]:
        tables = self._tables.select_columns(self._dataset.format["columns"])
        for rows in self._orders(self._window_rows(self._columns(tables[:1]))):
            yield self._columns(tables[rows])

    def _orders(self, size: int) -> Iterator[np.ndarray]:
        order = row_order(len(self._dataset), self._seed, self._epoch)
        return (order[start : start + size] for start in range(0, len(order), size))


class _Streamed(_Batches):
    """An `IterableDataset`. Its rows can be shuffled only within a window."""

    def fingerprint(self) -> str:
        """A digest of the first rows."""
        self._tables.set_epoch(0)
        return steady_digest(lambda: [self._first(SAMPLED_ROWS)])

    def _first(self, rows: int) -> Columns:
        return next(map(self._columns, self._tables.iter(rows)), {})

    def _windows(self) -> Iterator[Columns]:
        rng = np.random.default_rng([self._seed or 0, self._epoch])
        size = self._window_rows(self._first(1))
        self._tables.set_epoch(self._epoch)
        for window in map(self._columns, self._tables.iter(size)):
            order = slice(None) if self._seed is None else rng.permutation(_rows(window))
            yield {name: rows[order] for name, rows in window.items()}


def _rows(columns: Columns) -> int:
    return len(next(iter(columns.values())))


def _as_array(name: str, values: pa.Array) -> Rows:
    """Numbers, or lists of them at any depth, in their own type."""
    shape = [len(values)]
    if isinstance(values, pa.ExtensionArray):
        values = values.storage
    while not values.null_count and hasattr(values, "value_lengths"):
        lengths = np.unique(values.value_lengths())
        if len(lengths) > 1:
            raise ValueError(f"the rows of {name} differ in length; pad them to one")
        shape.append(lengths.max(initial=0))
        values = values.flatten()
    if values.null_count:
        raise ValueError(f"{name} has gaps; fill them, or filter those rows out")
    numbers = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean)
    if not any(is_kind(values.type) for is_kind in numbers):
        raise ValueError(
            f"{name} holds {values.type}, not numbers; drop it with remove_columns, "
            "or turn it into numbers with map or with_transform"
        )
    return values.to_numpy(zero_copy_only=False).reshape(shape)
