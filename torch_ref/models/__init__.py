"""A module for each description in `spec.models`, with the same file and class name."""

from collections.abc import Mapping

import numpy as np
import torch
from numpy.typing import DTypeLike
from torch import nn

import spec
from spec.models.base import counterpart
from spec.parameters import initial_weights, weight_dtype
from torch_ref.state import restore


def build_model(model: spec.Model, seed: int = 0, dtype: DTypeLike = "float32") -> nn.Module:
    """A new module in training mode. One seed gives the same weights in both frameworks."""
    if not isinstance(model, spec.Model):
        raise TypeError(f"build_model takes a description such as spec.MLP, not {model!r}")
    dtype = weight_dtype(dtype)
    return with_weights(model, initial_weights(model.parameters(), seed, dtype), dtype)


def with_weights(
    model: spec.Model, weights: Mapping[str, np.ndarray], dtype: np.dtype
) -> nn.Module:
    """A new module that holds the given weights."""
    # torch.nn's layers draw weights of their own, which must not move the caller's generator.
    with torch.random.fork_rng(devices=[]):
        module = counterpart(type(model), __name__)(model).to(getattr(torch, dtype.name))
    restore(spec.Checkpoint(dict(weights)), module)
    return module
