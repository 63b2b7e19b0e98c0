"""A long table as padded groups of rows, for `spec.RowEncoder`."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int, Shaped

from jax_impl.cells import find_columns
from jax_impl.tabular import columns
from jax_impl.tabular.preparation import Preparation
from spec.arrays import Rows

_MOST_WASTED_BYTES = 2**30
_LONGEST_USUAL_GROUP = 2**12
_MOST_SLOTS_A_ROW = 20


class Groups(NamedTuple):
    """What `group_rows` gives.

    Attributes:
        keys: Each group's key, sorted as `DataFrame.groupby` sorts them.
        inputs: For `fit` and `predict`: "categories", "numbers", "mask" and any "distances".
        targets: Each group's target, if a column was named for it.
    """

    keys: pd.Index
    inputs: dict[str, Rows]
    targets: Rows | None


def group_rows(
    table: pd.DataFrame,
    preparation: Preparation,
    key: Hashable | list[Hashable],
    order: Hashable | list[Hashable] | None = None,
    *,
    length: int | None = None,
    coordinates: Sequence[Hashable] = (),
    target: Hashable | None = None,
) -> Groups:
    """Gathers the rows that share a key into arrays of shape `(groups, length, ...)`.

    A group's rows come first and its padding after them.

    Args:
        table: A row for each statement, player or the like.
        preparation: From `Preparation.learn` on the training rows. It decides the features.
        key: The column, or a list of columns, that says which group a row is in.
        order: A column of numbers, dates or ordered categories to sort each group by, or a list,
            such as `["year", "month"]`. Without it, and among ties, rows keep the table's order.
        length: The rows a group is padded to; by default the longest group's. A longer group
            keeps its last rows, which needs an `order`.
        coordinates: Columns whose Euclidean distances between rows are wanted, in their own units.
        target: A column with one value in each group.
    """
    if not isinstance(preparation, Preparation):
        raise TypeError("preparation must come from Preparation.learn(training_rows[features])")
    features = preparation.apply(table)
    if not len(table):
        raise ValueError("the table has no rows to group")
    group, keys = _groups(table, _names(table, key))
    rows, order = np.arange(len(table)), [] if order is None else _names(table, order)
    for name in reversed(order):
        rows = _sorted_by(pd.factorize(_ranks(_complete(table, name)), sort=True)[0], rows)
    rows = _sorted_by(group, rows)
    counts = np.bincount(group)
    length = _length(length, counts, keys, ordered=bool(order))
    slot_bytes = 4 * (sum(a.shape[1] for a in features.values()) + length * bool(len(coordinates)))
    _check_size(counts, keys, length, slot_bytes)

    kept = np.minimum(counts, length)
    mask = np.arange(length) < kept[:, None]
    starts = np.cumsum(counts) - kept
    source = rows[np.where(mask, starts[:, None] + np.arange(length), 0)]
    inputs = {name: _padded(array, source, mask) for name, array in features.items()}
    inputs["mask"] = mask
    if len(coordinates):
        inputs["distances"] = _distances(table, coordinates, source, mask)
    if target is None:
        return Groups(keys, inputs, None)
    return Groups(keys, inputs, _targets(table, target, preparation, group, source[:, 0], keys))


def _names(table: pd.DataFrame, names: Hashable | list[Hashable]) -> list[Hashable]:
    """A tuple is one name only if the table has such a column."""
    if isinstance(names, list) or (isinstance(names, tuple) and names not in table.columns):
        return list(names)
    return [names]


def _complete(table: pd.DataFrame, name: Hashable) -> pd.Series:
    column = table[find_columns(table, [name])[0]]
    if (gaps := column.isna()).any():
        raise ValueError(f"column {name!r} has a gap at row {gaps.argmax()}; fill or drop that row")
    return column


def _groups(table: pd.DataFrame, key: list[Hashable]) -> tuple[Int[np.ndarray, " rows"], pd.Index]:
    parts = [_complete(table, name).reset_index(drop=True) for name in key]
    grouped = parts[0].groupby(parts, observed=True)
    keys = grouped.size().index
    for name, part in keys.to_frame(index=False).items():
        # Rows whose key was left blank would become one group of strangers.
        if not pd.api.types.is_numeric_dtype(part) and part.astype(str).str.strip().eq("").any():
            raise ValueError(f"column {name!r} is blank in some rows; fill or drop them")
    return grouped.ngroup().to_numpy(), keys


def _sorted_by(
    codes: Int[np.ndarray, " rows"], rows: Int[np.ndarray, " rows"]
) -> Int[np.ndarray, " rows"]:
    """A stable sort. Values that carry their position sort far faster than `argsort` does."""
    return rows[np.sort(codes[rows] << 32 | np.arange(len(rows))) & 0xFFFFFFFF]


def _ranks(column: pd.Series) -> Any:
    """Values that sort as the column does. Words would sort by spelling, so they are refused."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        if column.cat.ordered:
            return column.cat.codes.to_numpy()
        column = column.astype(column.cat.categories.dtype)
    if column.dtype.kind in "iumM":  # as they are, where floats would merge close values
        return column
    if pd.api.types.is_string_dtype(column) and column.str.fullmatch(r"\d{4}-\d\d").all():
        return column  # a month or a season, which its spelling sorts either way
    kind = columns.kind_of(column)
    if kind == "category":
        raise ValueError(
            f"column {column.name!r} cannot order rows, since it holds words such as "
            f"{column.iloc[0]!r}; convert it to numbers, dates or an ordered pandas.Categorical"
        )
    ranks = columns.as_days(column) if kind == "date" else columns.as_numbers(column)
    if np.isnan(ranks).any():
        raise ValueError(f"column {column.name!r} has a gap at row {np.isnan(ranks).argmax()}")
    return ranks


def _length(
    length: int | None, counts: Int[np.ndarray, " groups"], keys: pd.Index, *, ordered: bool
) -> int:
    if length is None:
        return int(counts.max())
    if not isinstance(length, int | np.integer) or length < 1:
        raise ValueError(f"length must be an integer of at least 1, not {length!r}")
    if counts.max() > length and not ordered:
        raise ValueError(
            f"group {keys[counts.argmax()]} has {counts.max()} rows, over length={length}; "
            "give an order, which decides the rows to keep"
        )
    return length


def _check_size(
    counts: Int[np.ndarray, " groups"], keys: pd.Index, length: int, slot_bytes: int
) -> None:
    """Refuses to spend gigabytes on padding, or on the distances within a huge group."""
    slots = len(counts) * length
    wasteful = slots > _MOST_SLOTS_A_ROW * counts.sum() or length > _LONGEST_USUAL_GROUP
    if wasteful and (size := slots * (slot_bytes + 16)) > _MOST_WASTED_BYTES:
        raise ValueError(
            f"{len(counts)} groups of {length} rows would take {size / 1e9:.1f} GB, though the "
            f"median group has {np.median(counts):.0f} rows and the longest is "
            f"{keys[counts.argmax()]}; check the key, or pass a smaller length="
        )


def _padded(
    array: Rows, source: Int[np.ndarray, "groups length"], mask: Bool[np.ndarray, "groups length"]
) -> Shaped[np.ndarray, "groups length columns"]:
    padded = array.take(source, axis=0)
    padded[~mask] = 0
    return padded


def _distances(
    table: pd.DataFrame,
    coordinates: Sequence[Hashable],
    source: Int[np.ndarray, "groups length"],
    mask: Bool[np.ndarray, "groups length"],
) -> Float[np.ndarray, "groups length length"]:
    squares = np.zeros((*mask.shape, mask.shape[1]), np.float32)
    for name in [coordinates] if isinstance(coordinates, str) else coordinates:
        values = columns.as_numbers(_complete(table, name))[source]
        # From the group's first row, so that a far origin costs float32 no digits.
        values = (values - values[:, :1]).astype(np.float32)
        differences = values[:, :, None] - values[:, None]
        squares += np.square(differences, out=differences)
    squares *= mask[:, :, None] & mask[:, None]
    return np.sqrt(squares, out=squares)


def _targets(
    table: pd.DataFrame,
    name: Hashable,
    preparation: Preparation,
    group: Int[np.ndarray, " rows"],
    one_row: Int[np.ndarray, " groups"],
    keys: pd.Index,
) -> Rows:
    column = _complete(table, name)
    if str(column.name) in {one.name for one in preparation.categorical + preparation.numeric}:
        raise ValueError(f"the target {name!r} is also a feature; learn the preparation without it")
    values = column.to_numpy()
    if (differs := values != values[one_row][group]).any():
        raise ValueError(
            f"column {name!r} must have one value in each group, "
            f"but has several in group {keys[group[differs.argmax()]]}"
        )
    return values[one_row]
