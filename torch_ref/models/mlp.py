"""The multilayer perceptron."""

import itertools

from jaxtyping import Float
from torch import Tensor, nn

import spec
from torch_ref.activations import ACTIVATIONS


class MLP(nn.Module):
    """See `spec.MLP`."""

    def __init__(self, config: spec.MLP) -> None:
        super().__init__()
        self.config = config
        self.layers = nn.ModuleList(
            nn.Linear(fan_in, fan_out, bias=config.bias)
            for fan_in, fan_out in itertools.pairwise(config.sizes)
        )
        self.dropout = nn.Dropout(config.dropout)

    def forward(self, x: Float[Tensor, "batch *features"]) -> Float[Tensor, "batch outputs"]:
        if x.ndim > 2:
            x = x.flatten(1)
        *hidden, last = self.layers
        for layer in hidden:
            x = self.dropout(ACTIVATIONS[self.config.activation](layer(x)))
        return ACTIVATIONS[self.config.output_activation](last(x))
