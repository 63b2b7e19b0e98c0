"""Habits of users' own modules that ours do not have."""

import numpy as np
import pytest
import torch
from flax import nnx

import jax_impl
import spec
import torch_ref
from spec.parity.tolerances import Tolerance
from tests.support.agreement import assert_agree


class TorchNet(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(4, 1)
        self.scales = [255]

    def forward(self, pixels):
        return self.linear((pixels - 128) / self.scales[0]).squeeze()


class FlaxNet(nnx.Module):
    def __init__(self):
        self.linear = nnx.Linear(4, 1, rngs=nnx.Rngs(0))
        self.scales = [255]

    def __call__(self, pixels):
        return self.linear((pixels - 128) / self.scales[0]).squeeze()


PIXELS = np.random.default_rng(0).integers(256, size=(12, 4), dtype=np.uint8)
DATA = PIXELS, PIXELS[:, 0] > 100
RECIPE = spec.Recipe(loss=spec.BCEWithLogits(), optimizer=spec.SGD(lr=0.1), batch_size=4)


def test_a_list_attribute_bytes_and_a_squeezed_output_train_alike():
    theirs, ours = TorchNet(), FlaxNet()
    jax_impl.restore(torch_ref.snapshot(theirs), ours)
    for scale in (255, 50):
        theirs.scales = ours.scales = [scale]
        expected, found = torch_ref.fit(theirs, RECIPE, DATA), jax_impl.fit(ours, RECIPE, DATA)
        assert_agree(expected.losses, found.losses, Tolerance.FLOAT32)


def test_the_other_frameworks_optimizer_is_refused():
    optimizer = torch.optim.SGD(TorchNet().parameters())
    with pytest.raises(TypeError, match=r"not torch\.optim"):
        jax_impl.fit(FlaxNet(), RECIPE, DATA, optimizer=optimizer)
