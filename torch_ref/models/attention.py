"""Self-attention, with one head or several."""

import torch
from jaxtyping import Bool, Float, Shaped
from torch import Tensor, nn

from spec.models.attention import Attended, AttentionSettings, check_bias, check_mask

States = Float[Tensor, "batch tokens hidden"]
Mask = Shaped[Tensor, "batch *queries keys"]
Scores = Float[Tensor, "#batch #heads #queries #keys"]
Heads = Float[Tensor, "batch heads tokens size"]


class SelfAttention(nn.Module):
    """See `spec.SelfAttention`."""

    def __init__(self, config: AttentionSettings) -> None:
        super().__init__()
        self.config = config
        self.query = nn.Linear(config.hidden_size, config.hidden_size)
        self.key = nn.Linear(config.hidden_size, config.hidden_size)
        self.value = nn.Linear(config.hidden_size, config.hidden_size)
        self.dropout = nn.Dropout(config.attention_probs_dropout_prob)

    def forward(
        self,
        hidden_states: States,
        attention_mask: Mask | None = None,
        bias: Scores | None = None,
        *,
        output_attentions: bool = False,
    ) -> States | Attended:
        query = self._split(self.query(hidden_states))
        key = self._split(self.key(hidden_states))
        value = self._split(self.value(hidden_states))
        visible = None if attention_mask is None else _visible(attention_mask, hidden_states)
        weights = self.dropout(attention_weights(query, key, visible, bias))
        output = (weights @ value).transpose(1, 2).flatten(2)
        return Attended(output, weights) if output_attentions else output

    def _split(self, x: States) -> Heads:
        return x.unflatten(2, (self.config.num_attention_heads, -1)).transpose(1, 2)


def attention_weights(
    query: Heads,
    key: Heads,
    visible: Bool[Tensor, "#batch #heads #queries #keys"] | None = None,
    bias: Scores | None = None,
) -> Scores:
    """softmax(Q Kᵀ / sqrt(size) + bias) over the `visible` keys, in float32 or wider."""
    scores = query @ key.transpose(-1, -2)
    scores = scores.to(torch.promote_types(scores.dtype, torch.float32)) * query.shape[-1] ** -0.5
    if bias is not None:
        check_bias(is_bool=bias.dtype == torch.bool)
        scores = scores + bias.expand_as(scores).to(scores.dtype)
    if visible is not None:
        scores = scores.masked_fill(~visible, -torch.inf)
    return _softmax(scores)


def _visible(mask: Mask, hidden_states: States) -> Bool[Tensor, "batch 1 #queries keys"]:
    check_mask(mask.shape, hidden_states.shape, is_float=mask.is_floating_point())
    return (mask[:, None, None] if mask.ndim == 2 else mask[:, None]) != 0


def _softmax(scores: Scores) -> Scores:
    """A row that is all -inf gives zeros, as it does in PyTorch's fused attention."""
    blind = scores.isneginf().all(-1, keepdim=True)
    return scores.masked_fill(blind, 0).softmax(-1).masked_fill(blind, 0)
