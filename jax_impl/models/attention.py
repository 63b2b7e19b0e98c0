"""Self-attention, with one head or several."""

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array
from jax.typing import DTypeLike
from jaxtyping import Bool, Float, Shaped

from jax_impl.layers import Dropout, Linear
from jax_impl.precision import full_precision
from spec.models.attention import Attended, AttentionSettings, check_bias, check_mask

States = Float[Array, "batch tokens hidden"]
Mask = Shaped[Array, "batch *queries keys"]
Scores = Float[Array, "#batch #heads #queries #keys"]
Visible = Bool[Array, "#batch #heads #queries #keys"]
Heads = Float[Array, "batch heads tokens size"]


class SelfAttention(nnx.Module):
    """See `spec.SelfAttention`."""

    def __init__(
        self, config: AttentionSettings, *, dtype: DTypeLike = jnp.float32, rngs: nnx.Rngs
    ) -> None:
        self.config = config
        self.query = Linear(config.hidden_size, config.hidden_size, param_dtype=dtype, rngs=rngs)
        self.key = Linear(config.hidden_size, config.hidden_size, param_dtype=dtype, rngs=rngs)
        self.value = Linear(config.hidden_size, config.hidden_size, param_dtype=dtype, rngs=rngs)
        self.dropout = Dropout(config.attention_probs_dropout_prob, rngs=rngs)

    def __call__(
        self,
        hidden_states: States,
        attention_mask: Mask | None = None,
        bias: Scores | None = None,
        *,
        output_attentions: bool = False,
    ) -> States | Attended:
        visible = None if attention_mask is None else _visible(attention_mask, hidden_states)
        attended = self.attend(hidden_states, hidden_states, visible, bias)
        return attended if output_attentions else attended.last_hidden_state

    def attend(
        self,
        asking: Float[Array, "batch queries hidden"],
        hidden_states: States,
        visible: Visible | None,
        bias: Scores | None = None,
    ) -> Attended:
        """The result for the `asking` tokens, which need not be all of them."""
        query = self._split(self.query(asking))
        key = self._split(self.key(hidden_states))
        value = self._split(self.value(hidden_states))
        weights = self.dropout(attention_weights(query, key, visible, bias))
        with full_precision():
            context = weights.astype(value.dtype) @ value
        return Attended(context.swapaxes(1, 2).reshape(asking.shape), weights)

    def _split(self, x: States) -> Heads:
        heads = self.config.num_attention_heads
        return x.reshape(*x.shape[:2], heads, x.shape[2] // heads).swapaxes(1, 2)


def attention_weights(
    query: Heads,
    key: Heads,
    visible: Visible | None = None,
    bias: Scores | None = None,
) -> Scores:
    """softmax(Q Kᵀ / sqrt(size) + bias) over the `visible` keys, in float32 or wider."""
    with full_precision():
        scores = query @ key.swapaxes(-1, -2)
    scores = scores.astype(jnp.promote_types(scores.dtype, jnp.float32)) * query.shape[-1] ** -0.5
    if bias is not None:
        check_bias(is_bool=bias.dtype == bool)
        scores += jnp.broadcast_to(bias, scores.shape).astype(scores.dtype)
    if visible is not None:
        scores = jnp.where(visible, scores, -jnp.inf)
    return _softmax(scores)


def _visible(mask: Mask, hidden_states: States) -> Bool[Array, "batch 1 #queries keys"]:
    check_mask(mask.shape, hidden_states.shape, is_float=jnp.issubdtype(mask.dtype, jnp.floating))
    return (mask[:, None, None] if mask.ndim == 2 else mask[:, None]) != 0


@jax.custom_jvp
def _softmax(scores: Scores) -> Scores:
    """A row that is all -inf gives zeros, as it does in PyTorch's fused attention."""
    top = scores.max(-1, keepdims=True, initial=jnp.finfo(scores.dtype).min)
    powers = jnp.exp(scores - top)
    # Any other row sums to at least 1, the power of its top score.
    return powers * (1 / jnp.maximum(powers.sum(-1, keepdims=True), 1))


_softmax.defjvps(lambda dx, y, _: y * (dx - (y * dx).sum(-1, keepdims=True)))
