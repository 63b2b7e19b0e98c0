"""BERT's layers over a group of a table's rows, each row one token."""

import jax.numpy as jnp
from flax import nnx
from jax import Array
from jax.typing import DTypeLike
from jaxtyping import Bool, Float

from jax_impl.layers import Dropout, Embedding, LayerNorm, Linear
from jax_impl.models.bert_layer import BertLayer
from jax_impl.models.embedding_net import Categories, Features, Numbers
from spec.models import row_encoder


class RowEncoder(nnx.Module):
    """See `spec.RowEncoder`."""

    def __init__(
        self, config: row_encoder.RowEncoder, *, dtype: DTypeLike = jnp.float32, rngs: nnx.Rngs
    ) -> None:
        hidden, heads = config.hidden_size, config.num_attention_heads
        self.config = config
        self.features = Features(config, dtype=dtype, rngs=rngs)
        self.project = Linear(config.num_features, hidden, param_dtype=dtype, rngs=rngs)
        if config.max_rows:
            self.positions = Embedding(config.max_rows, hidden, param_dtype=dtype, rngs=rngs)
        self.LayerNorm = LayerNorm(
            hidden, epsilon=config.layer_norm_eps, param_dtype=dtype, rngs=rngs
        )
        self.dropout = Dropout(config.hidden_dropout_prob, rngs=rngs)
        if config.distance_bias:
            self.slopes = Linear(1, heads, use_bias=False, param_dtype=dtype, rngs=rngs)
        self.layers = nnx.List(
            BertLayer(config.layer, dtype=dtype, rngs=rngs) for _ in range(config.num_hidden_layers)
        )
        self.head = Linear(hidden, config.outputs, param_dtype=dtype, rngs=rngs)

    def __call__(
        self,
        categories: Categories | None = None,
        numbers: Numbers | None = None,
        *,
        mask: Bool[Array, "batch rows"],
        distances: Float[Array, "batch rows rows"] | None = None,
        output_attentions: bool = False,
    ) -> Float[Array, "batch outputs"] | row_encoder.Encoded:
        self.config.check_distances(distances, mask)
        mask = jnp.asarray(mask) != 0
        counts = mask.sum(1, keepdims=True)
        x = self.project(self.features(categories, numbers))
        if self.config.max_rows:
            x += self.positions((counts - mask.cumsum(1)) * mask)
        x = self.dropout(self.LayerNorm(x))
        bias = None
        if distances is not None:
            bias = self.slopes(jnp.log1p(distances)[..., None]).transpose(0, 3, 1, 2)
        attentions = []
        for layer in self.layers:
            x = layer(x, mask, bias, output_attentions=output_attentions)
            if output_attentions:
                x, weights = x
                attentions.append(weights)
        logits = self.head(jnp.where(mask[..., None], x, 0).sum(1) / jnp.maximum(counts, 1))
        return row_encoder.Encoded(logits, jnp.stack(attentions, 1)) if attentions else logits
