"""One layer of BERT's encoder, and its parts."""

from typing import Any

import jax.numpy as jnp
from flax import nnx
from jax import Array
from jax.typing import DTypeLike
from jaxtyping import Float, Int

from jax_impl.activations import ACTIVATIONS
from jax_impl.layers import Dropout, LayerNorm, Linear
from jax_impl.models.attention import Mask, Scores, SelfAttention, States
from spec.models.attention import Attended
from spec.models.bert_layer import LayerSettings

Hidden = Float[Array, "*tokens hidden"]


class Output(nnx.Module):
    """Projects to the hidden size, adds the residual and normalizes."""

    def __init__(
        self, config: LayerSettings, fan_in: int, *, dtype: DTypeLike = jnp.float32, rngs: nnx.Rngs
    ) -> None:
        self.dense = Linear(fan_in, config.hidden_size, param_dtype=dtype, rngs=rngs)
        self.LayerNorm = LayerNorm(
            config.hidden_size, epsilon=config.layer_norm_eps, param_dtype=dtype, rngs=rngs
        )
        self.dropout = Dropout(config.hidden_dropout_prob, rngs=rngs)

    def __call__(self, x: Float[Array, "*tokens fan_in"], residual: Hidden) -> Hidden:
        return self.LayerNorm(self.dropout(self.dense(x)) + residual)


class Attention(nnx.Module):
    """Self-attention and its output block."""

    def __init__(
        self, config: LayerSettings, *, dtype: DTypeLike = jnp.float32, rngs: nnx.Rngs
    ) -> None:
        self.self = SelfAttention(config.attention, dtype=dtype, rngs=rngs)
        self.output = Output(config, config.hidden_size, dtype=dtype, rngs=rngs)

    def __call__(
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


class Intermediate(nnx.Module):
    """Widens each token and applies the activation."""

    def __init__(
        self, config: LayerSettings, *, dtype: DTypeLike = jnp.float32, rngs: nnx.Rngs
    ) -> None:
        self.dense = Linear(
            config.hidden_size, config.intermediate_size, param_dtype=dtype, rngs=rngs
        )
        self.activation = config.hidden_act

    def __call__(self, x: Hidden) -> Float[Array, "*tokens inner"]:
        return ACTIVATIONS[self.activation](self.dense(x))


class BertLayer(nnx.Module):
    """See `spec.BertLayer`."""

    def __init__(
        self, config: LayerSettings, *, dtype: DTypeLike = jnp.float32, rngs: nnx.Rngs
    ) -> None:
        self.config = config
        self.attention = Attention(config, dtype=dtype, rngs=rngs)
        self.intermediate = Intermediate(config, dtype=dtype, rngs=rngs)
        self.output = Output(config, config.intermediate_size, dtype=dtype, rngs=rngs)

    def __call__(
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

    def at(
        self, picks: Int[Array, "batch picks"], hidden_states: States, visible: Mask
    ) -> Float[Array, "batch picks hidden"]:
        """The output for some tokens of each row only. The mask has a row for each token."""
        rows = jnp.arange(len(picks))[:, None]
        picked = hidden_states[rows, picks]
        context, _ = self.attention.self.attend(
            picked, hidden_states, visible[rows, picks][:, None]
        )
        return self._feed_forward(self.attention.output(context, picked))

    def _feed_forward(self, x: Hidden) -> Hidden:
        return self.output(self.intermediate(x), x)
