"""A network for a table's rows, with a learned vector for each category."""

from typing import Self

import numpy as np
import pydantic

from spec.arrays import Inputs, Rows, check_finite, refuse
from spec.base import Probability
from spec.initializers import Initializer, Normal, Shape
from spec.models.base import Activation, Model
from spec.models.mlp import MLP
from spec.parameters import Parameter, nested

UNSEEN = -1
"""The id of a category that has no vector of its own. It gets zeros."""


def embedding_size(cardinality: int) -> int:
    """The default length of a column's vectors: one more than √categories, and 32 at most."""
    return min(32, round(cardinality**0.5) + 1)


class TableSettings(Model):
    """The columns that a model reads, as integer `categories` and float `numbers`.

    A row's features are each categorical column's vector, then the numbers. Ids run from 0, and
    -1 stands for an unseen category, whose vector is zero.

    Attributes:
        cardinalities: How many categories each categorical column has.
        embedding_sizes: The length of each column's vectors; by default they grow with the column.
        num_numeric: How many numeric columns there are.
    """

    cardinalities: tuple[pydantic.PositiveInt, ...] = ()
    embedding_sizes: tuple[pydantic.PositiveInt, ...] | None = None
    num_numeric: pydantic.NonNegativeInt = 0
    embedding_init: Initializer = Normal()

    @pydantic.model_validator(mode="after")
    def _check_columns(self) -> Self:
        sizes, columns = self.embedding_sizes, len(self.cardinalities)
        if sizes is not None and len(sizes) != columns:
            raise ValueError(f"there are {columns} cardinalities, but {len(sizes)} embedding_sizes")
        if not columns and not self.num_numeric:
            raise ValueError("the model has no columns; give cardinalities, num_numeric or both")
        return self

    @property
    def embedding_shapes(self) -> list[tuple[int, int]]:
        sizes = self.embedding_sizes or map(embedding_size, self.cardinalities)
        return list(zip(self.cardinalities, sizes, strict=True))

    @property
    def num_features(self) -> int:
        return sum(size for _, size in self.embedding_shapes) + self.num_numeric

    def feature_parameters(self) -> dict[str, Parameter]:
        return {
            f"features.embeddings.{index}.weight": Parameter(shape, self.embedding_init)
            for index, shape in enumerate(self.embedding_shapes)
        }

    def read_columns(
        self, arrays: dict[str, Rows], leading: Shape, dtype: np.dtype, label: str
    ) -> dict[str, Rows]:
        """The checked `categories` and `numbers`, each with axes `leading` before its columns."""
        checked = {}
        for name, width in ("categories", len(self.cardinalities)), ("numbers", self.num_numeric):
            shape = arrays[name].shape if name in arrays else (*leading, 0)
            if shape != (*leading, width):
                found = f"have shape {shape}" if name in arrays else "are missing"
                raise ValueError(f"{label}: {name} {found}; the model takes {(*leading, width)}")
            if width:
                checked[name] = arrays[name]
        if "numbers" in checked:
            checked["numbers"] = checked["numbers"].astype(dtype, copy=False)
            check_finite(f"{label}: numbers", checked["numbers"])
        if (ids := checked.get("categories")) is not None:
            if ids.dtype.kind not in "iu":
                raise ValueError(f"{label}: categories must hold integers, not {ids.dtype}")
            bad = (ids < UNSEEN) | (ids >= np.array(self.cardinalities))
            if bad.any():
                column = int(bad.reshape(-1, bad.shape[-1]).any(0).argmax())
                rule = f"its ids run from 0 to {self.cardinalities[column] - 1}, or -1 if unseen"
                name = f"{label}: column {column} of categories"
                refuse(name, ids[..., column], bad[..., column], rule)
            checked["categories"] = ids.astype(np.int32, copy=False)
        return checked


class EmbeddingNet(TableSettings):
    """An MLP on each row's features: its categories' vectors, joined with its numbers.

    Called as `model(categories, numbers)`, each of shape `(batch, columns)`. Either may be left
    out if the table has no such columns.
    """

    hidden: tuple[pydantic.PositiveInt, ...] = (128, 64)
    outputs: pydantic.PositiveInt = 1
    activation: Activation = "relu"
    dropout: Probability = 0.0

    @property
    def mlp(self) -> MLP:
        sizes = (self.num_features, *self.hidden, self.outputs)
        return MLP(sizes=sizes, activation=self.activation, dropout=self.dropout)

    def parameters(self) -> dict[str, Parameter]:
        return self.feature_parameters() | nested("mlp", self.mlp.parameters())

    def prepare(self, inputs: Inputs, dtype: np.dtype, label: str) -> Inputs:
        arrays = inputs.bind("categories", "numbers", required=0)
        return Inputs.of(self.read_columns(arrays, (inputs.rows,), dtype, label))
