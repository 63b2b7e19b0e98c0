"""The pooler, and the head for masked language modelling."""

import jax.numpy as jnp
from flax import nnx
from jax import Array
from jax.typing import DTypeLike
from jaxtyping import Float

from jax_impl.activations import ACTIVATIONS
from jax_impl.layers import LayerNorm, Linear
from jax_impl.models.bert_layer import Hidden
from jax_impl.precision import full_precision
from spec.models.bert import Bert

Logits = Float[Array, "*tokens classes"]


class Pooler(nnx.Module):
    """Sums a row up from its first token."""

    def __init__(self, config: Bert, *, dtype: DTypeLike = jnp.float32, rngs: nnx.Rngs) -> None:
        self.dense = Linear(config.hidden_size, config.hidden_size, param_dtype=dtype, rngs=rngs)

    def __call__(self, hidden_states: Float[Array, "*batch tokens hidden"]) -> Hidden:
        return jnp.tanh(self.dense(hidden_states[..., 0, :]))


class Transform(nnx.Module):
    """The hidden layer before the decoder."""

    def __init__(self, config: Bert, *, dtype: DTypeLike = jnp.float32, rngs: nnx.Rngs) -> None:
        self.dense = Linear(config.hidden_size, config.hidden_size, param_dtype=dtype, rngs=rngs)
        self.activation = config.hidden_act
        self.LayerNorm = LayerNorm(
            config.hidden_size, epsilon=config.layer_norm_eps, param_dtype=dtype, rngs=rngs
        )

    def __call__(self, x: Hidden) -> Hidden:
        return self.LayerNorm(ACTIVATIONS[self.activation](self.dense(x)))


class Decoder(nnx.Module):
    """A linear layer whose weight has an embedding table's layout, so that it can be that table."""

    def __init__(self, weight: nnx.Param, bias: nnx.Param) -> None:
        self.weight = weight
        self.bias = bias

    def __call__(self, x: Hidden) -> Logits:
        with full_precision():
            logits = jnp.inner(x, self.weight[...])
        return logits + jnp.broadcast_to(self.bias[...], logits.shape)


class Predictions(nnx.Module):
    """Scores each word of the vocabulary. If the config ties them, it shares the `words` table."""

    def __init__(
        self, config: Bert, words: nnx.Param, *, dtype: DTypeLike = jnp.float32, rngs: nnx.Rngs
    ) -> None:
        if not config.tie_word_embeddings:
            normal = nnx.initializers.normal(config.initializer_range)
            words = nnx.Param(normal(rngs.params(), words.shape, dtype))
        self.transform = Transform(config, dtype=dtype, rngs=rngs)
        self.bias = nnx.Param(jnp.zeros(config.vocab_size, dtype))
        self.decoder = Decoder(words, self.bias)

    def __call__(self, x: Hidden) -> Logits:
        return self.decoder(self.transform(x))


class MaskedLM(nnx.Module):
    """See `spec.MaskedLM`. This level exists because checkpoints have it in their names."""

    def __init__(
        self, config: Bert, words: nnx.Param, *, dtype: DTypeLike = jnp.float32, rngs: nnx.Rngs
    ) -> None:
        self.predictions = Predictions(config, words, dtype=dtype, rngs=rngs)

    def __call__(self, x: Hidden) -> Logits:
        return self.predictions(x)
