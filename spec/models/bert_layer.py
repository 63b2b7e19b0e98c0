"""One layer of BERT's encoder."""

import pydantic

from spec.base import Probability
from spec.models.attention import AttentionSettings, SelfAttention
from spec.models.base import Activation
from spec.parameters import Parameter, layer_norm, nested


class LayerSettings(AttentionSettings):
    """The settings of BERT's layers, with the names and defaults of transformers' `BertConfig`."""

    intermediate_size: pydantic.PositiveInt = 3072
    hidden_act: Activation = "gelu"
    hidden_dropout_prob: Probability = 0.1
    layer_norm_eps: pydantic.PositiveFloat = 1e-12

    @property
    def attention(self) -> SelfAttention:
        """The description of a layer's self-attention."""
        return SelfAttention(**{name: getattr(self, name) for name in SelfAttention.model_fields})


class BertLayer(LayerSettings):
    """Self-attention, then a feed-forward block. It is called as `SelfAttention` is.

    a = LayerNorm(dropout(dense(attention(x))) + x), and the output is
    LayerNorm(dropout(dense(hidden_act(dense(a)))) + a).
    """

    def parameters(self) -> dict[str, Parameter]:
        hidden, inner = self.hidden_size, self.intermediate_size
        return (
            nested("attention.self", self.attention.parameters())
            | self.dense("attention.output.dense", hidden, hidden)
            | layer_norm("attention.output.LayerNorm", hidden)
            | self.dense("intermediate.dense", hidden, inner)
            | self.dense("output.dense", inner, hidden)
            | layer_norm("output.LayerNorm", hidden)
        )
