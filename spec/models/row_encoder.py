"""BERT's layers over a group of a table's rows, each row one token."""

from typing import Any, NamedTuple

import numpy as np
import pydantic

from spec.arrays import Inputs, refuse
from spec.initializers import Normal, Uniform
from spec.models.bert_layer import BertLayer, LayerSettings
from spec.models.embedding_net import TableSettings
from spec.parameters import Parameter, layer_norm, linear, nested


class Encoded(NamedTuple):
    """What a `RowEncoder` returns with `output_attentions=True`.

    `attentions` has shape `(batch, layers, heads, rows, rows)`: how much each row takes from each.
    """

    logits: Any
    attentions: Any


class RowEncoder(TableSettings, LayerSettings):
    """One output for each group of rows, be it a sequence or a set.

    Called as `model(categories, numbers, mask=mask, distances=None)`. The columns have shape
    `(batch, rows, columns)`, and `mask`, `(batch, rows)`, is true for the rows that are real.
    A token is dropout(LayerNorm(project(features) + position)). The output is
    head(the mean of the real tokens after the last layer), where the mean of none is zero.
    With `output_attentions=True` it returns an `Encoded`.

    Attributes:
        max_rows: The longest sequence. A row's position is the number of real rows after it, so
            the newest is always at 0. None makes it a set, whose order does not matter.
        distance_bias: Whether each head adds slope * log(1 + distances) to its attention scores,
            with a learned slope. `distances` has shape `(batch, rows, rows)`.
    """

    outputs: pydantic.PositiveInt = 1
    max_rows: pydantic.PositiveInt | None = None
    distance_bias: bool = False
    num_hidden_layers: pydantic.PositiveInt = 2
    hidden_size: pydantic.PositiveInt = 32
    num_attention_heads: pydantic.PositiveInt = 4
    intermediate_size: pydantic.PositiveInt = 64

    @property
    def layer(self) -> BertLayer:
        return BertLayer(**{name: getattr(self, name) for name in BertLayer.model_fields})

    def parameters(self) -> dict[str, Parameter]:
        hidden = self.hidden_size
        parameters = self.feature_parameters() | linear("project", self.num_features, hidden)
        if self.max_rows:
            parameters["positions.weight"] = Parameter((self.max_rows, hidden), Normal(std=0.5))
        parameters |= layer_norm("LayerNorm", hidden)
        if self.distance_bias:  # at first, each head favours near rows to a degree of its own
            heads, init = self.num_attention_heads, Uniform(a=-2, b=0)
            parameters |= linear("slopes", 1, heads, bias=False, weight_init=init)
        for index in range(self.num_hidden_layers):
            parameters |= nested(f"layers.{index}", self.layer.parameters())
        return parameters | linear("head", hidden, self.outputs)

    def prepare(self, inputs: Inputs, dtype: np.dtype, label: str) -> Inputs:
        arrays = inputs.bind("categories", "numbers", "mask", "distances", required=0)
        mask = arrays.get("mask")
        if mask is None or mask.ndim != 2 or not mask.shape[1]:
            raise ValueError(f"{label} needs a mask of shape (groups, rows); see group_rows")
        refuse(f"{label}: mask", mask, (mask != 0) & (mask != 1), "it must be 1 or 0")
        if self.max_rows and (longest := int(mask.sum(1).max(initial=0))) > self.max_rows:
            raise ValueError(
                f"{label} has a group of {longest} rows, but max_rows is {self.max_rows}; "
                f"group_rows(length={self.max_rows}) keeps the last ones"
            )
        checked = self.read_columns(arrays, mask.shape, dtype, label) | {"mask": mask != 0}
        self.check_distances(arrays.get("distances"), mask)
        if self.distance_bias:
            distances = checked["distances"] = arrays["distances"].astype(dtype, copy=False)
            bad = ~((distances >= 0) & (distances < np.inf))
            refuse(f"{label}: distances", distances, bad, "they must be finite and not negative")
        return Inputs.of(checked)

    def check_distances(self, distances: Any, mask: Any) -> None:
        """Refuses distances that are missing, unwanted or of the wrong shape."""
        batch, rows = mask.shape
        if not self.distance_bias and distances is not None:
            raise ValueError("distances were given, but the model has distance_bias=False")
        if self.distance_bias and getattr(distances, "shape", None) != (batch, rows, rows):
            raise ValueError(
                f"the model needs distances of shape {(batch, rows, rows)}; "
                "group_rows(coordinates=...) gives them"
            )
