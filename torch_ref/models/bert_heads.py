"""The pooler, and the head for masked language modelling."""

import torch
from jaxtyping import Float
from torch import Tensor, nn

from spec.models.bert import Bert
from torch_ref.activations import ACTIVATIONS
from torch_ref.models.attention import States
from torch_ref.models.bert_layer import Hidden

Logits = Float[Tensor, "*tokens classes"]


class Pooler(nn.Module):
    """Sums a row up from its first token."""

    def __init__(self, config: Bert) -> None:
        super().__init__()
        self.dense = nn.Linear(config.hidden_size, config.hidden_size)

    def forward(self, hidden_states: States) -> Float[Tensor, "batch hidden"]:
        return torch.tanh(self.dense(hidden_states[:, 0]))


class Transform(nn.Module):
    """The hidden layer before the decoder."""

    def __init__(self, config: Bert) -> None:
        super().__init__()
        self.dense = nn.Linear(config.hidden_size, config.hidden_size)
        self.activation = config.hidden_act
        self.LayerNorm = nn.LayerNorm(config.hidden_size, eps=config.layer_norm_eps)

    def forward(self, x: Hidden) -> Hidden:
        return self.LayerNorm(ACTIVATIONS[self.activation](self.dense(x)))


class Predictions(nn.Module):
    """Scores each word of the vocabulary. If the config ties them, it shares the `words` table."""

    def __init__(self, config: Bert, words: nn.Parameter) -> None:
        super().__init__()
        self.transform = Transform(config)
        self.decoder = nn.Linear(config.hidden_size, config.vocab_size)
        self.bias = self.decoder.bias
        if config.tie_word_embeddings:
            self.decoder.weight = words

    def forward(self, x: Hidden) -> Logits:
        return self.decoder(self.transform(x))


class MaskedLM(nn.Module):
    """See `spec.MaskedLM`. This level exists because checkpoints have it in their names."""

    def __init__(self, config: Bert, words: nn.Parameter) -> None:
        super().__init__()
        self.predictions = Predictions(config, words)

    def forward(self, x: Hidden) -> Logits:
        return self.predictions(x)
