import numpy as np
import pytest

import jax_impl
import torch_ref


@pytest.fixture(params=[jax_impl, torch_ref], ids=["jax", "torch"])
def side(request):
    return request.param


@pytest.fixture
def data():
    """53 synthetic rows of 4 features, in 3 classes that can be learned."""
    x = np.random.default_rng(0).normal(size=(53, 4))
    return x, x[:, :3].argmax(1)
