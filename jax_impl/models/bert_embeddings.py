"""BERT's first layer, from ids to vectors."""

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array
from jax.typing import DTypeLike
from jaxtyping import Float, Int

from jax_impl.layers import Dropout, Embedding, LayerNorm
from spec.models.bert import Bert

Ids = Int[Array, "#batch tokens"]


class Sinusoids(nnx.Module):
    """Fixed vectors for positions. They are worked out in float64, since the angles are large."""

    def __init__(self, positions: int, features: int, *, dtype: DTypeLike = jnp.float32) -> None:
        self.positions, self.features, self.dtype = positions, features, np.dtype(dtype)

    def __call__(self, position_ids: Ids) -> Float[Array, "#batch tokens features"]:
        feature = np.arange(self.features)
        angles = np.arange(self.positions)[:, None] / 10000 ** (feature // 2 * 2 / self.features)
        table = np.where(feature % 2, np.cos(angles), np.sin(angles)).astype(self.dtype)
        return jnp.asarray(table).at[position_ids].get(mode="fill", wrap_negative_indices=False)


class Embeddings(nnx.Module):
    """Adds the vectors of each token's word, type and position, and normalizes."""

    def __init__(self, config: Bert, *, dtype: DTypeLike = jnp.float32, rngs: nnx.Rngs) -> None:
        hidden, positions = config.hidden_size, config.max_position_embeddings
        self.word_embeddings = Embedding(
            config.vocab_size, hidden, padding_idx=config.pad_token_id, param_dtype=dtype, rngs=rngs
        )
        self.position_embeddings = (
            Embedding(positions, hidden, param_dtype=dtype, rngs=rngs)
            if config.position_embedding_type == "absolute"
            else Sinusoids(positions, hidden, dtype=dtype)
        )
        self.token_type_embeddings = Embedding(
            config.type_vocab_size, hidden, param_dtype=dtype, rngs=rngs
        )
        self.LayerNorm = LayerNorm(
            hidden, epsilon=config.layer_norm_eps, param_dtype=dtype, rngs=rngs
        )
        self.dropout = Dropout(config.hidden_dropout_prob, rngs=rngs)

    def __call__(
        self, input_ids: Ids, token_type_ids: Ids | None = None, position_ids: Ids | None = None
    ) -> Float[Array, "batch tokens hidden"]:
        if token_type_ids is None:
            token_type_ids = jnp.zeros(input_ids.shape, int)
        if position_ids is None:
            position_ids = jnp.arange(input_ids.shape[1])[None]
        x = self.word_embeddings(input_ids) + self.token_type_embeddings(token_type_ids)
        return self.dropout(self.LayerNorm(x + self.position_embeddings(position_ids)))
