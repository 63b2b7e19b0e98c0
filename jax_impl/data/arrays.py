"""A data set as the two arrays that `fit` takes."""

import warnings
from collections.abc import Hashable, Sequence
from typing import Any

import datasets
import numpy as np
import pandas as pd
from jaxtyping import Float

from jax_impl import cells
from jax_impl.data import images
from jax_impl.data.sources import open_split
from spec.arrays import Rows
from spec.storage import PathLike

_TARGET_NAMES = ("label", "labels", "target", "class")


def load(
    source: PathLike,
    split: str = "train",
    *,
    target: str | Sequence[str] | None = None,
    inputs: str | Sequence[str] | None = None,
) -> tuple[Float[np.ndarray, "rows ..."], Rows]:
    """One split of a data set as `(x, y)`.

    Args:
        source: A hub id, a folder or a file, as for `load_table`.
        split: Which part of the source to read.
        target: The column or columns of `y`. By default, the one that the source declares as
            its labels, or else the one named "label", "labels", "target" or "class".
        inputs: The columns of `x`. By default the image column if there is one, else all
            the others but an id.

    Returns:
        `x` in float32: images from 0 to 1 with any channels last, or a column for each number.
        `y` as it is stored, but words are numbered in the sorted order of the training split's.
    """
    table, features = open_split(source, split)
    if table.empty:
        raise ValueError(f"the split {split!r} of {source} has no rows")
    targets = _named(table, target) if target is not None else [_evident_target(table, features)]
    if inputs is not None:
        columns = _named(table, inputs)
    else:
        others = [name for name in table.columns if name not in targets]
        columns = [name for name in others if _is_image(features, name)]
        columns = columns or [name for name in others if not _is_id(table[name])]
    if not columns or set(columns) & set(targets):
        raise ValueError(f"the inputs must be one or more columns besides {cells.listing(targets)}")
    if len(columns) == 1 and _is_image(features, columns[0]):
        x = images.decode(table[columns[0]])
    else:
        x = _joined([_numbers(table[name]) for name in columns], np.float32)
    if len(targets) > 1:
        return x, _joined([_numbers(table[name]) for name in targets])
    labels = table[targets[0]]
    if not pd.api.types.is_string_dtype(labels.dropna()):
        return x, _numbers(labels)
    known = table if split == "train" else open_split(source, "train")[0]
    return x, _numbered(labels, known[_named(known, targets)[0]])


def _named(table: pd.DataFrame, names: str | Sequence[Hashable]) -> list[Hashable]:
    return cells.find_columns(table, [names] if isinstance(names, str) else names)


def _is_image(features: datasets.Features, name: Hashable) -> bool:
    return isinstance(features.get(name), datasets.Image)


def _is_id(column: pd.Series) -> bool:
    found = cells.is_named_like_an_id(column) and column.astype(str).is_unique
    if found:
        message = f"column {column.name!r} looks like an id and is left out; inputs= overrides that"
        warnings.warn(message, stacklevel=2)
    return found


def _evident_target(table: pd.DataFrame, features: datasets.Features) -> Hashable:
    declared = [name for name, kind in features.items() if isinstance(kind, datasets.ClassLabel)]
    named = [name for name in table.columns if str(name).lower() in _TARGET_NAMES]
    for candidates in (named, declared):
        if len(candidates) == 1:
            return candidates[0]
    raise ValueError(f"no column is evidently the target; name one of {cells.listing(table)}")


def _numbers(column: pd.Series) -> Rows:
    name = column.name
    if column.isna().any():
        row = int(column.isna().argmax())
        raise ValueError(f"column {name!r} has a gap at row {row}; jax_impl.tabular takes gaps")
    if isinstance(column.iloc[0], np.ndarray | list):
        try:
            values = np.array([_nested(row) for row in column])
        except ValueError:
            raise ValueError(f"the rows of column {name!r} differ in length; pad them") from None
    else:
        values = np.array(column)
    if values.dtype.kind not in "biuf":
        what = cells.stray_among_numbers(column.astype(str)) or f"it holds {column.iloc[0]!r:.60}"
        raise ValueError(
            f"column {name!r} is not numeric: {what}; leave it out with inputs=, or see "
            "jax_impl.tabular, which takes categories and dates"
        )
    if not np.isfinite(values).all():
        row = np.argwhere(~np.isfinite(values))[0, 0]
        raise ValueError(f"column {name!r} is not finite at row {row}; mend or drop that row")
    return values


def _nested(row: Any) -> Any:
    """Arrow gives a list of lists as an array of objects."""
    is_nested = isinstance(row, np.ndarray) and row.dtype == object
    return [_nested(part) for part in row] if is_nested else row


def _joined(columns: list[Rows], dtype: type | None = None) -> Rows:
    if len(columns) == 1 and columns[0].ndim > 1:
        return np.asarray(columns[0], dtype)
    flat = [column.reshape(len(column), -1) for column in columns]
    return np.concatenate(flat, axis=1, dtype=dtype)


def _numbered(labels: pd.Series, known: pd.Series) -> Rows:
    if stray := cells.stray_among_numbers(labels):
        raise ValueError(f"column {labels.name!r} is not numeric: {stray}")
    classes = pd.Index(sorted(known.dropna().str.strip().str.casefold().unique()))
    codes = classes.get_indexer(labels.str.strip().str.casefold())
    if (codes < 0).any():
        row = int(codes.argmin())
        raise ValueError(
            f"column {labels.name!r} holds {labels.iloc[row]!r} at row {row}, but the labels in "
            f"the training split are {cells.listing(classes)}"
        )
    return codes
