"""BERT, with or without a head."""

from typing import Any, Literal, NamedTuple, Self

import numpy as np
import pydantic
from jaxtyping import Float

from spec.arrays import Inputs, check_indices
from spec.base import Probability
from spec.initializers import Constant, Normal, Shape
from spec.models.attention import read_mask
from spec.models.bert_heads import (
    Classification,
    MaskedLM,
    SequenceClassification,
    TokenClassification,
)
from spec.models.bert_layer import BertLayer, LayerSettings
from spec.parameters import Parameter, layer_norm, nested


class BertOutput(NamedTuple):
    """What a BERT returns. A part that it lacks, or that was not asked for, is None."""

    last_hidden_state: Any
    pooler_output: Any = None
    logits: Any = None
    hidden_states: tuple[Any, ...] | None = None
    attentions: tuple[Any, ...] | None = None


class Bert(LayerSettings):
    """LayerNorm(word + token type + position), dropout, the layers, the pooler and the head.

    Called as `model(input_ids, attention_mask=None, token_type_ids=None)`; the keywords
    `output_hidden_states` and `output_attentions` add each layer's. The pooler is
    tanh(dense(first token)). Feature i of a sinusoidal position p is the sine (even i) or cosine
    (odd i) of p / 10000^(2 floor(i / 2) / hidden_size). With a head, the rest is under `bert`.
    """

    vocab_size: pydantic.PositiveInt = 30522
    num_hidden_layers: pydantic.PositiveInt = 12
    max_position_embeddings: pydantic.PositiveInt = 512
    type_vocab_size: pydantic.PositiveInt = 2
    pad_token_id: pydantic.NonNegativeInt | None = 0
    position_embedding_type: Literal["absolute", "sinusoidal"] = "absolute"
    add_pooling_layer: bool = True
    classifier_dropout: Probability | None = None
    tie_word_embeddings: bool = True
    head: MaskedLM | SequenceClassification | TokenClassification | None = None

    @pydantic.model_validator(mode="after")
    def _check_parts(self) -> Self:
        if self.pad_token_id is not None and self.pad_token_id >= self.vocab_size:
            raise ValueError(
                f"pad_token_id ({self.pad_token_id}) must be below vocab_size ({self.vocab_size})"
            )
        if isinstance(self.head, SequenceClassification) and not self.add_pooling_layer:
            raise ValueError("SequenceClassification reads the pooler; set add_pooling_layer=True")
        return self

    @property
    def layer(self) -> BertLayer:
        """The description of each layer."""
        return BertLayer(**{name: getattr(self, name) for name in BertLayer.model_fields})

    @property
    def head_dropout(self) -> float:
        """The rate of the dropout before a classifier."""
        rate = self.classifier_dropout
        return self.hidden_dropout_prob if rate is None else rate

    @property
    def per_token(self) -> bool:
        return not isinstance(self.head, SequenceClassification)

    def parameters(self) -> dict[str, Parameter]:
        if self.head is not None:
            return nested("bert", self.replace(head=None).parameters()) | self._head_parameters()
        parameters = nested("embeddings", self._embedding_parameters())
        for index in range(self.num_hidden_layers):
            parameters |= nested(f"encoder.layer.{index}", self.layer.parameters())
        if self.add_pooling_layer:
            parameters |= self.dense("pooler.dense", self.hidden_size, self.hidden_size)
        return parameters

    def _embedding_parameters(self) -> dict[str, Parameter]:
        hidden, normal = self.hidden_size, Normal(std=self.initializer_range)
        words = _PaddedNormal(std=normal.std, padding_idx=self.pad_token_id)
        parameters = {
            "word_embeddings.weight": Parameter((self.vocab_size, hidden), words),
            "token_type_embeddings.weight": Parameter((self.type_vocab_size, hidden), normal),
        }
        if self.position_embedding_type == "absolute":
            shape = (self.max_position_embeddings, hidden)
            parameters["position_embeddings.weight"] = Parameter(shape, normal)
        return parameters | layer_norm("LayerNorm", hidden)

    def _head_parameters(self) -> dict[str, Parameter]:
        hidden = self.hidden_size
        if isinstance(self.head, Classification):
            return self.dense("classifier", hidden, self.head.num_labels)
        parameters = (
            self.dense("transform.dense", hidden, hidden)
            | layer_norm("transform.LayerNorm", hidden)
            | {"bias": Parameter((self.vocab_size,), Constant())}
        )
        if not self.tie_word_embeddings:
            normal = Normal(std=self.initializer_range)
            parameters["decoder.weight"] = Parameter((self.vocab_size, hidden), normal)
        return nested("cls.predictions", parameters)

    def prepare(self, inputs: Inputs, dtype: np.dtype, label: str) -> Inputs:
        arrays = inputs.bind("input_ids", "attention_mask", "token_type_ids")
        self.check_call(**arrays)
        ids = arrays["input_ids"]
        types = arrays.get("token_type_ids", np.zeros(ids.shape, np.uint8))
        check_indices("input_ids", ids, self.vocab_size)
        check_indices("token_type_ids", types, self.type_vocab_size)
        mask = read_mask(arrays.get("attention_mask", np.ones(ids.shape, bool)))
        return Inputs.of({"input_ids": ids, "attention_mask": mask, "token_type_ids": types})

    def check_call(
        self, input_ids: Any, attention_mask: Any = None, token_type_ids: Any = None
    ) -> None:
        """Refuses arrays, of either framework, that are not rows of tokens or are too long."""
        others = {"attention_mask": attention_mask, "token_type_ids": token_type_ids}
        shape = tuple(input_ids.shape)
        if len(shape) != 2 or not shape[1]:
            raise ValueError(f"input_ids has shape {shape}, but must be (rows, tokens)")
        if shape[1] > self.max_position_embeddings:
            raise ValueError(
                f"input_ids has {shape[1]} tokens a row, but the model has only "
                f"{self.max_position_embeddings} positions; truncate the texts"
            )
        for name, other in others.items():
            if other is not None and tuple(other.shape) != shape:
                raise ValueError(
                    f"{name} has shape {tuple(other.shape)}, but input_ids has {shape}"
                )


class _PaddedNormal(Normal):
    """The padding token's row is zero."""

    padding_idx: int | None = None

    def draw(self, rng: np.random.Generator, shape: Shape) -> Float[np.ndarray, "..."]:
        table = super().draw(rng, shape)
        if self.padding_idx is not None:
            table[self.padding_idx] = 0
        return table
