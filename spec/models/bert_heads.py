"""What a BERT computes from its hidden states."""

from collections.abc import Sized
from typing import Any, Literal, Self

import pydantic

from spec.base import Spec


class Head(Spec):
    """The layers that turn an encoder's output into logits."""


class MaskedLM(Head):
    """Logits over the vocabulary for each token: decoder(LayerNorm(hidden_act(dense(x))))."""


class Classification(Head):
    """classifier(dropout(x)). `labels` are the classes' names, which are saved with the model."""

    num_labels: pydantic.PositiveInt = 2
    labels: tuple[str, ...] | None = None

    @pydantic.model_validator(mode="before")
    @classmethod
    def _count_labels(cls, fields: Any) -> Any:
        if isinstance(fields, dict) and isinstance(fields.get("labels"), Sized):
            return {"num_labels": len(fields["labels"])} | fields
        return fields

    @pydantic.model_validator(mode="after")
    def _check_labels(self) -> Self:
        if self.labels is not None and len(self.labels) != self.num_labels:
            raise ValueError(f"num_labels is {self.num_labels}, but {len(self.labels)} are named")
        return self


class SequenceClassification(Classification):
    """Logits for each row, from the pooler. With `spec.MSE` as the loss, it is a regression.

    The other two fields are only saved with the model. They tell transformers' pipelines and
    sentence-transformers' `CrossEncoder` how to turn the logits into scores.
    """

    problem_type: (
        Literal["regression", "single_label_classification", "multi_label_classification"] | None
    ) = None
    cross_encoder_activation: str | None = None


class TokenClassification(Classification):
    """Logits for each token."""
