"""What a BERT computes from its hidden states."""

from typing import Self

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

    @pydantic.model_validator(mode="after")
    def _check_labels(self) -> Self:
        if self.labels is not None and len(self.labels) != self.num_labels:
            raise ValueError(f"num_labels is {self.num_labels}, but {len(self.labels)} are named")
        return self


class SequenceClassification(Classification):
    """Logits for each row, from the pooler. With `spec.MSE` as the loss, it is a regression."""


class TokenClassification(Classification):
    """Logits for each token."""
