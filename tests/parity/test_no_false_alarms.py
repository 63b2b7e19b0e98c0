"""Right ports are called right, however far rounding has grown in them."""

import numpy as np
import pytest
from hypothesis import given, settings

import spec
from tests.parity.right_ports import Stack, stacks, traces


@pytest.mark.slow
@settings(max_examples=max(200, settings.default.max_examples))
@given(stacks())
def test_a_right_port_is_ok(stack):
    spec.compare(*traces(stack)).assert_ok()


def test_a_gradient_that_fades_into_denormals_is_ok():
    own, theirs = traces(Stack("dense", depth=29, gain=0.3, activation="sigmoid"))
    assert abs(own.calls[0].inputs["input"].gradient).max() < np.finfo(np.float32).smallest_normal
    spec.compare(own, theirs).assert_ok()
