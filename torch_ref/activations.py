"""Activations, under the names that a model's description uses."""

from collections.abc import Callable

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn import functional

Values = Float[Tensor, "*shape"]


def identity(x: Values) -> Values:
    return x


def gelu_tanh(x: Values) -> Values:
    return functional.gelu(x, approximate="tanh")


def softmax(x: Values) -> Values:
    return functional.softmax(x, dim=-1)


def log_softmax(x: Values) -> Values:
    return functional.log_softmax(x, dim=-1)


def step(x: Values) -> Values:
    # `x > 0` would cut the graph; `sign` keeps it, with a slope of zero.
    return functional.relu(x).sign()


ACTIVATIONS: dict[str, Callable[[Values], Values]] = {
    "identity": identity,
    "tanh": torch.tanh,
    "hardtanh": functional.hardtanh,
    "sigmoid": torch.sigmoid,
    "hardsigmoid": functional.hardsigmoid,
    "relu": functional.relu,
    "leaky_relu": functional.leaky_relu,
    "selu": functional.selu,
    "elu": functional.elu,
    "gelu": functional.gelu,
    "gelu_tanh": gelu_tanh,
    "softmax": softmax,
    "log_softmax": log_softmax,
    "step": step,
}
