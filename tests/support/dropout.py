"""The same dropout masks for both frameworks, so that training mode can be compared."""

import contextlib
import itertools
from unittest import mock

import numpy as np
import torch

from jax_impl import layers


@contextlib.contextmanager
def scripted_masks():
    """Within the block, the n-th dropout that draws gets the n-th of a fixed series of masks."""
    calls = itertools.count()
    real_dropout = torch.nn.functional.dropout

    def keep_mask(_stream, rate, shape):
        return np.random.default_rng(next(calls)).random(shape) >= rate

    def dropout(x, p=0.5, training=True, inplace=False):
        if not training or p in (0, 1):
            return real_dropout(x, p, training, inplace)
        return x * torch.from_numpy(np.asarray(keep_mask(None, p, x.shape))) / (1 - p)

    with (
        mock.patch.object(layers, "keep_mask", keep_mask),
        mock.patch.object(torch.nn.functional, "dropout", dropout),
    ):
        yield
