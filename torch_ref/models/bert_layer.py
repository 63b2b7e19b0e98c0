"""One layer of BERT's encoder, and its parts."""

from typing import Any

from jaxtyping import Float
from torch import Tensor, nn

from spec.models.attention import Attended
from spec.models.bert_layer import LayerSettings
from torch_ref.activations import ACTIVATIONS
from torch_ref.models.attention import Mask, Scores, SelfAttention, States

Hidden = Float[Tensor, "*tokens hidden"]


class Output(nn.Module):
    """Projects to the hidden size, adds the residual and normalizes."""

    def __init__(self, config: LayerSettings, fan_in: int) -> None:
        super().__init__()
        self.dense = nn.Linear(fan_in, config.hidden_size)
        self.LayerNorm = nn.LayerNorm(config.hidden_size, eps=config.layer_norm_eps)
        self.dropout = nn.Dropout(config.hidden_dropout_prob)

    def forward(self, x: Float[Tensor, "*tokens fan_in"], residual: Hidden) -> Hidden:
        return self.LayerNorm(self.dropout(self.dense(x)) + residual)


class Attention(nn.Module):
    """Self-attention and its output block."""

    def __init__(self, config: LayerSettings) -> None:
        super().__init__()
        self.self = SelfAttention(config.attention)
        self.output = Output(config, config.hidden_size)

    def forward(
        self,
        hidden_states: States,
        attention_mask: Mask | None = None,
        bias: Scores | None = None,
        *,
        output_attentions: bool = False,
    ) -> Any:
        found = self.self(hidden_states, attention_mask, bias, output_attentions=output_attentions)
        if isinstance(found, Attended):
            return Attended(self.output(found.last_hidden_state, hidden_states), found.attentions)
        return self.output(found, hidden_states)


class Intermediate(nn.Module):
    """Widens each token and applies the activation."""

    def __init__(self, config: LayerSettings) -> None:
        super().__init__()
        self.dense = nn.Linear(config.hidden_size, config.intermediate_size)
        self.activation = config.hidden_act

    def forward(self, x: Hidden) -> Float[Tensor, "*tokens inner"]:
        return ACTIVATIONS[self.activation](self.dense(x))


class BertLayer(nn.Module):
    """See `spec.BertLayer`."""

    def __init__(self, config: LayerSettings) -> None:
        super().__init__()
        self.config = config
        self.attention = Attention(config)
        self.intermediate = Intermediate(config)
        self.output = Output(config, config.intermediate_size)

    def forward(
        self,
        hidden_states: States,
        attention_mask: Mask | None = None,
        bias: Scores | None = None,
        *,
        output_attentions: bool = False,
    ) -> Any:
        found = self.attention(
            hidden_states, attention_mask, bias, output_attentions=output_attentions
        )
        if isinstance(found, Attended):
            return Attended(self._feed_forward(found.last_hidden_state), found.attentions)
        return self._feed_forward(found)

    def _feed_forward(self, x: Hidden) -> Hidden:
        return self.output(self.intermediate(x), x)
