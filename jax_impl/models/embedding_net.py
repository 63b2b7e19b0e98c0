"""A network for a table's rows, with a learned vector for each category."""

import jax.numpy as jnp
from flax import nnx
from jax import Array
from jax.typing import DTypeLike
from jaxtyping import Float, Int

from jax_impl.layers import Embedding
from jax_impl.models.mlp import MLP
from spec.models import embedding_net
from spec.models.embedding_net import UNSEEN, TableSettings

Categories = Int[Array, "*rows categorical"]
Numbers = Float[Array, "*rows numeric"]


class Features(nnx.Module):
    """Joins each categorical column's vector with the numbers."""

    def __init__(
        self, config: TableSettings, *, dtype: DTypeLike = jnp.float32, rngs: nnx.Rngs
    ) -> None:
        self.embeddings = nnx.List(
            Embedding(*shape, param_dtype=dtype, rngs=rngs) for shape in config.embedding_shapes
        )

    def __call__(
        self, categories: Categories | None, numbers: Numbers | None
    ) -> Float[Array, "*rows features"]:
        columns = () if categories is None else jnp.unstack(jnp.asarray(categories), axis=-1)
        parts = []
        for embedding, ids in zip(self.embeddings, columns, strict=True):
            seen = ids != UNSEEN
            parts.append(jnp.where(seen[..., None], embedding(ids * seen), 0))
        return jnp.concatenate(parts if numbers is None else [*parts, numbers], -1)


class EmbeddingNet(nnx.Module):
    """See `spec.EmbeddingNet`."""

    def __init__(
        self, config: embedding_net.EmbeddingNet, *, dtype: DTypeLike = jnp.float32, rngs: nnx.Rngs
    ) -> None:
        self.config = config
        self.features = Features(config, dtype=dtype, rngs=rngs)
        self.mlp = MLP(config.mlp, dtype=dtype, rngs=rngs)

    def __call__(
        self, categories: Categories | None = None, numbers: Numbers | None = None
    ) -> Float[Array, "batch outputs"]:
        return self.mlp(self.features(categories, numbers))
