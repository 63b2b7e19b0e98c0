"""What is learned about a table's columns from its training rows, and applied to any others."""

from collections.abc import Hashable, Iterable, Sequence
from itertools import pairwise
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from jaxtyping import Float
from sklearn.preprocessing import StandardScaler

from jax_impl.cells import find_columns
from jax_impl.tabular import columns
from spec.arrays import Rows
from spec.base import Spec

_DAYS_IN_A_CYCLE = (365.2425, 7, 1)
_LINEAR_UP_TO = 3


class CategoricalColumn(Spec):
    """A column's categories, in the order of their ids."""

    name: str
    labels: tuple[str, ...]


class NumericColumn(Spec):
    """How a column's features are standardized. One that never varied has a factor of zero."""

    name: str
    holds: Literal["number", "date"]
    edges: tuple[float, ...]
    means: tuple[float, ...]
    factors: tuple[float, ...]

    @classmethod
    def learn(cls, column: pd.Series, holds: Literal["number", "date"], bins: int) -> Self:
        values = _values(column, holds)
        edges = _edges(values, bins if holds == "number" else 0)
        features = _features(values, holds, edges)
        varied = np.fmax.reduce(features) > np.fmin.reduce(features)
        means, factors = np.zeros((2, len(varied)))
        if varied.any():
            scaler = StandardScaler().fit(features[:, varied])
            means[varied], factors[varied] = scaler.mean_, 1 / scaler.scale_
        # The ramps and the flag run from 0 to 1 already, and scaling would blow up a rare one.
        bounded = slice(-max(1, len(edges)), None)
        means[-1], factors[bounded] = 0, varied[bounded]
        name = str(column.name)
        return cls(
            name=name, holds=holds, edges=edges, means=means.tolist(), factors=factors.tolist()
        )

    def apply(self, column: pd.Series) -> Float[np.ndarray, "rows features"]:
        features = _features(_values(column, self.holds), self.holds, self.edges)
        used = np.flatnonzero(self.factors)
        scores = (features[:, used] - np.take(self.means, used)) * np.take(self.factors, used)
        scores[np.isnan(scores)] = 0
        # The tails grow logarithmically, so that one outlier cannot swamp a step.
        far = np.abs(scores) > _LINEAR_UP_TO
        tails = scores[far] / _LINEAR_UP_TO
        scores[far] = np.copysign(_LINEAR_UP_TO * (1 + np.log(np.abs(tails))), tails)
        return scores


def _values(column: pd.Series, holds: str) -> Float[np.ndarray, " rows"]:
    return columns.as_days(column) if holds == "date" else columns.as_numbers(column)


def _edges(values: Float[np.ndarray, " rows"], bins: int) -> tuple[float, ...]:
    """Quantiles of the distinct values, so that a column of mostly zeros gets its bins too."""
    if bins < 2 or len(distinct := np.unique(values[~np.isnan(values)])) < 3:
        return ()
    edges = np.quantile(distinct, np.linspace(0, 1, bins + 1), method="nearest")
    return tuple(np.unique(edges).tolist())


def _features(
    values: Float[np.ndarray, " rows"], holds: str, edges: Sequence[float]
) -> Float[np.ndarray, "rows features"]:
    """The value, a date's phases in the year, week and day, a ramp across each bin, and a flag."""
    cycles = _DAYS_IN_A_CYCLE if holds == "date" else ()
    angles = [np.round(values % days / days, 6) * (2 * np.pi) for days in cycles]
    waves = [*map(np.sin, angles), *map(np.cos, angles)]
    ramps = [np.clip((values - low) / (high - low), 0, 1) for low, high in pairwise(edges)]
    return np.array([values, *waves, *ramps, np.isnan(values)]).T


class Preparation(Spec):
    """Turns a table into a model's `categories` and `numbers`. Make one with `learn`.

    Text and pandas categories become ids, a gap being a category of its own. Numbers and dates
    are standardized; a gap there gets the mean and a flag. It goes to and from JSON as any
    description does.
    """

    categorical: tuple[CategoricalColumn, ...]
    numeric: tuple[NumericColumn, ...]

    @classmethod
    def learn(
        cls, table: pd.DataFrame, categorical: Iterable[Hashable] = (), *, bins: int = 0
    ) -> Self:
        """Learns from these rows, which must be the training rows only.

        Args:
            table: The columns to learn from. One that looks like an id is left out, with a warning.
            categorical: Columns that are categories whatever they look like, such as integer codes.
            bins: Also cuts each numeric column into up to this many bins, with a feature that
                rises from 0 to 1 across each. A network then learns thresholds far more easily.
        """
        _check_table(table)
        if not len(table):
            raise ValueError("the table has no rows to learn from")
        names = [categorical] if isinstance(categorical, str | int) else categorical
        stated = find_columns(table, names)
        with_labels, numeric = [], []
        for name, column in table.items():
            kind = "category" if name in stated else columns.kind_of(column)
            if name not in stated and columns.is_id(column, kind):
                continue
            if kind == "category":
                labels = sorted(set(columns.labels_of(column)[1]))
                with_labels.append(CategoricalColumn(name=str(name), labels=tuple(labels)))
            else:
                numeric.append(NumericColumn.learn(column, kind, bins))
        learned = cls(categorical=tuple(with_labels), numeric=tuple(numeric))
        if not any(learned.sizes.values()):
            raise ValueError(
                f"there is nothing to learn from in {len(table)} sample(s): "
                "every column is constant or an id"
            )
        return learned

    @property
    def sizes(self) -> dict[str, Any]:
        """`cardinalities` and `num_numeric`, for `spec.EmbeddingNet` or `spec.RowEncoder`."""
        return {
            "cardinalities": tuple(len(column.labels) for column in self.categorical),
            "num_numeric": sum(int(np.count_nonzero(column.factors)) for column in self.numeric),
        }

    def apply(self, table: pd.DataFrame) -> dict[str, Rows]:
        """The model's inputs. Columns are found by name, and any others are ignored."""
        _check_table(table)
        found = iter(find_columns(table, [one.name for one in self.categorical + self.numeric]))
        categories = np.empty((len(table), len(self.categorical)), np.int32)
        for index, known in enumerate(self.categorical):
            categories[:, index] = columns.as_ids(table[next(found)], known.labels)
        numbers = np.empty((self.sizes["num_numeric"], len(table)), np.float32)
        start = 0
        for scaling in self.numeric:
            features = scaling.apply(table[next(found)]).T
            numbers[start : start + len(features)] = features
            start += len(features)
        inputs = {"categories": categories, "numbers": np.ascontiguousarray(numbers.T)}
        return {name: array for name, array in inputs.items() if array.shape[1]}


def _check_table(table: object) -> None:
    if not isinstance(table, pd.DataFrame):
        raise TypeError(f"the table must be a pandas DataFrame, not {type(table).__name__}")
