"""Reading one column of a DataFrame as numbers, dates or categories."""

import unicodedata
import warnings
from collections.abc import Sequence
from typing import Literal

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from jax_impl import cells
from spec.messages import suggestion
from spec.models.embedding_net import UNSEEN

Kind = Literal["number", "date", "category"]

GAP = ""
"""The label of the category that missing values and blank text fall into."""

_NUMERIC = {"integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"}
_TIMES = {"datetime64", "datetime", "date", "period"}
_DURATIONS = {"timedelta64", "timedelta"}
_FEWEST_ROWS_TO_JUDGE = 20


class UnseenCategoryWarning(UserWarning):
    """A column holds categories that training did not. They get the neutral vector."""


class IdColumnWarning(UserWarning):
    """A column seems to name the rows rather than describe them."""


def kind_of(column: pd.Series) -> Kind:
    """What the column holds. Numbers held as text are refused, since they could be either."""
    held = pd.api.types.infer_dtype(column, skipna=True)
    if held in _NUMERIC | _DURATIONS:
        return "number"
    if held in _TIMES:
        return "date"
    if held in ("categorical", "interval"):
        return "category"
    if held != "string" and not column.map(pd.api.types.is_scalar).all():
        raise TypeError(
            f"column {column.name!r} holds a nested value; each argument must be a string, "
            "a date or a number"
        )
    if cells.as_dates(column) is not None:
        return "date"
    problem = cells.stray_among_numbers(column)
    if problem or (cells.are_numbers(column) and not cells.is_named_like_an_id(column)):
        problem = problem or f"it holds numbers such as {cells.distinct_text(column)[0]!r}"
        raise ValueError(
            f"column {column.name!r} is text, but {problem}; convert it with pandas.to_numeric, "
            "or list it in categorical="
        )
    if cells.are_numbers(column):
        _warn_of_id(column, "holds numbers as text, and is read as categories")
    return "category"


def is_id(column: pd.Series, kind: Kind) -> bool:
    """Whether the column names the rows, so that nothing can be learned from it. Warns if so."""
    values = column.dropna()
    if len(values) < _FEWEST_ROWS_TO_JUDGE or kind == "date":
        return False
    if kind == "category":
        found = values.nunique() > 0.95 * len(values)
    elif values.dtype.kind in "iuf" and isinstance(column.name, str):
        named = cells.is_named_like_an_id(column)
        if not (named or values.dtype.kind in "iu") or (values % 1 != 0).any():
            return False
        found = named and values.is_unique
        counts_rows = values.max() - values.min() == len(values) - 1 and values.is_unique
        if not found and (named or counts_rows):
            _warn_of_id(column, "looks like an id, but is read as a quantity")
    else:
        found = False
    if found:
        _warn_of_id(column, "looks like an id, since its values hardly repeat, and is left out")
    return found


def _warn_of_id(column: pd.Series, what: str) -> None:
    message = f"column {column.name!r} {what}; drop it, or list it in categorical="
    warnings.warn(message, IdColumnWarning, stacklevel=2)


def as_numbers(column: pd.Series) -> Float[np.ndarray, " rows"]:
    """The column in float64, with NaN for its gaps. Durations are in seconds."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(object)
    held = pd.api.types.infer_dtype(column, skipna=True)
    if column.isna().all():
        return np.full(len(column), np.nan)
    if held in _DURATIONS:
        column = pd.to_timedelta(column).dt.total_seconds()
    elif held not in _NUMERIC:
        problem = cells.stray_among_numbers(column) or f"it holds {column.dropna().iloc[0]!r}"
        raise ValueError(
            f"column {column.name!r} must be numeric, but is {column.dtype}: {problem}; "
            "convert it with pandas.to_numeric"
        )
    values = column.to_numpy(np.float64, na_value=np.nan)
    # Infinity aside, this keeps the squares in a variance from overflowing.
    if (too_large := np.abs(values) > 1e150).any():
        row = int(too_large.argmax())
        raise ValueError(
            f"column {column.name!r} holds {values[row]} at row {row}; "
            "replace it with a finite number, or with NaN for a gap"
        )
    return values


def as_days(column: pd.Series) -> Float[np.ndarray, " rows"]:
    """Days since 1970 in UTC, with NaN for the gaps."""
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    if column.isna().all():
        return np.full(len(column), np.nan)
    is_text = pd.api.types.infer_dtype(column, skipna=True) not in _TIMES
    times = cells.as_dates(column) if is_text else column
    if times is None:
        value = column.dropna().iloc[0]
        raise ValueError(f"column {column.name!r} must hold dates, but holds {value}")
    since = pd.to_datetime(times, utc=True) - pd.Timestamp("1970-01-01", tz="UTC")
    return (since / pd.Timedelta(days=1)).to_numpy(np.float64, na_value=np.nan)


def labels_of(column: pd.Series) -> tuple[Int[np.ndarray, " rows"], list[str]]:
    """The column's distinct values as text, and each row's position among them."""
    positions, values = pd.factorize(column, use_na_sentinel=False)
    return positions, [_label(value) for value in values.tolist()]


def _label(value: object) -> str:
    if isinstance(value, str):
        return unicodedata.normalize("NFC", value) if value.strip() else GAP
    if pd.isna(value):
        return GAP
    # One gap turns a column of integers into floats, which must stay the same categories.
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def as_ids(column: pd.Series, known: Sequence[str]) -> Int[np.ndarray, " rows"]:
    """Each row's position among the `known` labels, or -1 and a warning."""
    positions, labels = labels_of(column)
    exact = {label: position for position, label in enumerate(known)}
    ids = np.array([exact.get(label, UNSEEN) for label in labels], np.int32)
    for simplified in (str.strip, lambda label: label.strip().casefold()):
        if UNSEEN in ids:
            alike: dict[str, int] = {}
            for label, position in exact.items():
                alike[simplified(label)] = UNSEEN if simplified(label) in alike else position
            for index in np.flatnonzero(ids == UNSEEN):
                ids[index] = alike.get(simplified(labels[index]), UNSEEN)
    if unseen := [labels[index] for index in np.flatnonzero(ids == UNSEEN)]:
        examples = [repr(one) + suggestion(one, known) if one else "a gap" for one in unseen[:3]]
        warnings.warn(
            f"column {column.name!r} has {len(unseen)} value{'s' * (len(unseen) > 1)} not seen in "
            f"training, given the neutral vector: {', '.join(examples)}"
            + ", ..."
            * (len(unseen) > 3),
            UnseenCategoryWarning,
            stacklevel=2,
        )
    return ids[positions]
