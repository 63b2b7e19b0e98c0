"""The multilayer perceptron."""

import itertools
import math

import numpy as np
import pydantic

from spec.arrays import Inputs, check_finite
from spec.base import Probability
from spec.initializers import Initializer
from spec.models.base import Activation, Model
from spec.parameters import Parameter, linear


class MLP(Model):
    """Linear layers from `sizes[0]` features to `sizes[-1]`; each row is flattened first.

    A hidden layer is `dropout(activation(linear(x)))`, the last `output_activation(linear(x))`.
    An initializer left as None is PyTorch's default.
    """

    sizes: tuple[pydantic.PositiveInt, ...] = pydantic.Field(min_length=2)
    activation: Activation = "relu"
    output_activation: Activation = "identity"
    bias: bool = True
    dropout: Probability = 0.0
    weight_init: Initializer | None = None
    bias_init: Initializer | None = None

    def parameters(self) -> dict[str, Parameter]:
        parameters: dict[str, Parameter] = {}
        for index, (fan_in, fan_out) in enumerate(itertools.pairwise(self.sizes)):
            parameters |= linear(
                f"layers.{index}",
                fan_in,
                fan_out,
                bias=self.bias,
                weight_init=self.weight_init,
                bias_init=self.bias_init,
            )
        return parameters

    def prepare(self, inputs: Inputs, dtype: np.dtype, label: str) -> Inputs:
        x = inputs.bind("x")["x"]
        features = math.prod(x.shape[1:])
        if features != self.sizes[0]:
            raise ValueError(
                f"{label} has shape {x.shape}, which is {features} values a row, "
                f"but the MLP takes {self.sizes[0]}"
            )
        check_finite(label, x)
        return Inputs.of(x.reshape(len(x), features).astype(dtype, copy=False))
