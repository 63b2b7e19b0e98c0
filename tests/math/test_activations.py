from typing import get_args

import jax
import numpy as np
import pytest
import torch
from hypothesis import example, given

import jax_impl
import torch_ref
from spec.models.base import Activation
from spec.parity.tolerances import Tolerance
from tests.strategies.values import EDGES, arrays
from tests.support.agreement import assert_agree
from tests.support.steps import check_activation


@pytest.mark.parametrize("name", get_args(Activation))
@given(x=arrays((3, 4)))
@example(x=np.float32(EDGES).reshape(3, 4))
@example(x=np.float32([-1e4, 1e4, -100, 100] * 3).reshape(3, 4))
def test_values_and_slopes_match_pytorch(name, x):
    check_activation(name, x)


@pytest.mark.parametrize(
    ("name", "x"),
    [("gelu", -2.7), ("leaky_relu", 0), ("hardtanh", 1), ("relu", 0), ("elu", -20), ("selu", -20)],
)
def test_a_kink_or_a_tail_agrees_at_its_own_small_scale(name, x):
    given = torch.tensor(float(x), requires_grad=True)
    expected = torch_ref.activations.ACTIVATIONS[name](given)
    expected.backward()
    value, slope = jax.value_and_grad(jax_impl.activations.ACTIVATIONS[name])(float(x))
    assert_agree(
        {"value": expected, "slope": given.grad},
        {"value": value, "slope": slope},
        Tolerance.FLOAT32,
    )
