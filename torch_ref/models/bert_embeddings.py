"""BERT's first layer, from ids to vectors."""

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from spec.models.bert import Bert

Ids = Int[Tensor, "#batch tokens"]


class Sinusoids(nn.Module):
    """Fixed vectors for positions. They are worked out in float64, since the angles are large."""

    like: Tensor

    def __init__(self, features: int) -> None:
        super().__init__()
        self.features = features
        # Empty, and there only to follow the module's type.
        self.register_buffer("like", torch.empty(0), persistent=False)

    def forward(self, position_ids: Ids) -> Float[Tensor, "#batch tokens features"]:
        feature = torch.arange(self.features, dtype=torch.float64, device=position_ids.device)
        angles = position_ids[..., None] / 10000 ** (feature // 2 * 2 / self.features)
        return torch.where(feature % 2 == 1, angles.cos(), angles.sin()).to(self.like)


class Embeddings(nn.Module):
    """Adds the vectors of each token's word, type and position, and normalizes."""

    def __init__(self, config: Bert) -> None:
        super().__init__()
        hidden, positions = config.hidden_size, config.max_position_embeddings
        self.word_embeddings = nn.Embedding(
            config.vocab_size, hidden, padding_idx=config.pad_token_id
        )
        self.position_embeddings = (
            nn.Embedding(positions, hidden)
            if config.position_embedding_type == "absolute"
            else Sinusoids(hidden)
        )
        self.token_type_embeddings = nn.Embedding(config.type_vocab_size, hidden)
        self.LayerNorm = nn.LayerNorm(hidden, eps=config.layer_norm_eps)
        self.dropout = nn.Dropout(config.hidden_dropout_prob)

    def forward(
        self, input_ids: Ids, token_type_ids: Ids | None = None, position_ids: Ids | None = None
    ) -> Float[Tensor, "batch tokens hidden"]:
        if token_type_ids is None:
            token_type_ids = torch.zeros_like(input_ids)
        if position_ids is None:
            position_ids = torch.arange(input_ids.shape[1], device=input_ids.device)[None]
        x = self.word_embeddings(input_ids) + self.token_type_embeddings(token_type_ids)
        return self.dropout(self.LayerNorm(x + self.position_embeddings(position_ids)))
