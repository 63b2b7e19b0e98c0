"""What the description of any model offers."""

import abc
import importlib
from typing import Any, Literal

import numpy as np

from spec.arrays import Inputs, as_numbers, check_finite, check_lengths
from spec.base import Spec
from spec.parameters import Parameter

Activation = Literal[
    "identity",
    "tanh",
    "hardtanh",
    "sigmoid",
    "hardsigmoid",
    "relu",
    "leaky_relu",
    "selu",
    "elu",
    "gelu",
    "gelu_tanh",
    "softmax",
    "log_softmax",
    "step",
]


class Model(Spec):
    """A model whose output for one row does not depend on the other rows of the batch."""

    @property
    def per_token(self) -> bool:
        """Whether it takes padded tokens, and its output is `(rows, tokens, classes)`.

        Class losses then read the last axis, and `predict` gives zeros for padding.
        """
        return False

    @abc.abstractmethod
    def parameters(self) -> dict[str, Parameter]:
        """Each parameter under PyTorch's name. A tied one is listed once."""

    @abc.abstractmethod
    def prepare(self, inputs: Inputs, dtype: np.dtype, label: str) -> Inputs:
        """Checks NumPy inputs, which messages call `label`, and gives them the model's types."""


def counterpart(kind: type[Model], package: str) -> Any:
    """The class in `package` that has this description's file name and class name."""
    file = kind.__module__.rpartition(".")[2]
    return getattr(importlib.import_module(f"{package}.{file}"), kind.__name__)


def config_of(module: Any) -> Model | None:
    """The description that a module was built from, or None for a user's own module."""
    config = getattr(module, "config", None)
    return config if isinstance(config, Model) else None


def read_inputs(inputs: Any, model: Model | None, dtype: np.dtype, label: str = "inputs") -> Inputs:
    """A caller's inputs as checked NumPy arrays, for a model whose weights are of `dtype`."""
    given = Inputs.of(inputs)
    names = iter(given.named(label))
    arrays = given.map(lambda values: as_numbers(next(names), values, dtype))
    if not arrays.named():
        raise ValueError(f"{label} holds no arrays")
    check_lengths(arrays.named(label))
    if model is not None:
        return model.prepare(arrays, dtype, label)
    for name, array in arrays.named(label).items():
        check_finite(name, array)
    return arrays
