"""A network for a table's rows, with a learned vector for each category."""

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from spec.models import embedding_net
from spec.models.embedding_net import UNSEEN, TableSettings
from torch_ref.models.mlp import MLP

Categories = Int[Tensor, "*rows categorical"]
Numbers = Float[Tensor, "*rows numeric"]


class Features(nn.Module):
    """Joins each categorical column's vector with the numbers."""

    def __init__(self, config: TableSettings) -> None:
        super().__init__()
        self.embeddings = nn.ModuleList(nn.Embedding(*shape) for shape in config.embedding_shapes)

    def forward(
        self, categories: Categories | None, numbers: Numbers | None
    ) -> Float[Tensor, "*rows features"]:
        columns = () if categories is None else categories.unbind(-1)
        parts = []
        for embedding, ids in zip(self.embeddings, columns, strict=True):
            seen = ids != UNSEEN
            parts.append(torch.where(seen[..., None], embedding(ids * seen), 0))
        return torch.cat(parts if numbers is None else [*parts, numbers], -1)


class EmbeddingNet(nn.Module):
    """See `spec.EmbeddingNet`."""

    def __init__(self, config: embedding_net.EmbeddingNet) -> None:
        super().__init__()
        self.config = config
        self.features = Features(config)
        self.mlp = MLP(config.mlp)

    def forward(
        self, categories: Categories | None = None, numbers: Numbers | None = None
    ) -> Float[Tensor, "batch outputs"]:
        return self.mlp(self.features(categories, numbers))
