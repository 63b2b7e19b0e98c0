"""BERT's layers over a group of a table's rows, each row one token."""

import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn

from spec.models import row_encoder
from torch_ref.models.bert_layer import BertLayer
from torch_ref.models.embedding_net import Categories, Features, Numbers


class RowEncoder(nn.Module):
    """See `spec.RowEncoder`."""

    def __init__(self, config: row_encoder.RowEncoder) -> None:
        super().__init__()
        hidden, heads = config.hidden_size, config.num_attention_heads
        self.config = config
        self.features = Features(config)
        self.project = nn.Linear(config.num_features, hidden)
        if config.max_rows:
            self.positions = nn.Embedding(config.max_rows, hidden)
        self.LayerNorm = nn.LayerNorm(hidden, eps=config.layer_norm_eps)
        self.dropout = nn.Dropout(config.hidden_dropout_prob)
        if config.distance_bias:
            self.slopes = nn.Linear(1, heads, bias=False)
        self.layers = nn.ModuleList(
            BertLayer(config.layer) for _ in range(config.num_hidden_layers)
        )
        self.head = nn.Linear(hidden, config.outputs)

    def forward(
        self,
        categories: Categories | None = None,
        numbers: Numbers | None = None,
        *,
        mask: Bool[Tensor, "batch rows"],
        distances: Float[Tensor, "batch rows rows"] | None = None,
        output_attentions: bool = False,
    ) -> Float[Tensor, "batch outputs"] | row_encoder.Encoded:
        self.config.check_distances(distances, mask)
        mask = mask != 0
        counts = mask.sum(1, keepdim=True)
        x = self.project(self.features(categories, numbers))
        if self.config.max_rows:
            x = x + self.positions((counts - mask.cumsum(1)) * mask)
        x = self.dropout(self.LayerNorm(x))
        bias = None
        if distances is not None:
            bias = self.slopes(distances.log1p()[..., None]).permute(0, 3, 1, 2)
        attentions = []
        for layer in self.layers:
            x = layer(x, mask, bias, output_attentions=output_attentions)
            if output_attentions:
                x, weights = x
                attentions.append(weights)
        logits = self.head(torch.where(mask[..., None], x, 0).sum(1) / counts.clamp(min=1))
        return row_encoder.Encoded(logits, torch.stack(attentions, 1)) if attentions else logits
