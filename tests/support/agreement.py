"""The assertions that every cross-check ends in. Their bounds come from the one table."""

from collections.abc import Mapping

import numpy as np
import torch

from spec.parity.tolerances import CANCELLATION, FLOAT32_ERROR_RATIO, Tolerance, gap
from torch_ref.tensors import to_numpy


def by_name(tensors):
    """One array, or a mapping of them, as a dict of NumPy arrays."""
    named = tensors if isinstance(tensors, Mapping) else {"value": tensors}
    return {k: to_numpy(v) if torch.is_tensor(v) else np.asarray(v) for k, v in named.items()}


def assert_agree(expected, actual, tolerance=Tolerance.FLOAT64, terms=0.0):
    """Each tensor is within `tolerance` of its own scale. `terms` is the size of what made it."""
    expected, actual = by_name(expected), by_name(actual)
    assert expected, "there is nothing to compare"
    assert expected.keys() == actual.keys()
    for name in expected:
        found = gap(expected[name], actual[name], CANCELLATION * terms)
        assert found <= tolerance, (
            f"{name} is {found:.1e} off, over {tolerance!r}:\n{expected[name]}\n{actual[name]}"
        )


def assert_stable(truth, torch32, jax32, terms=0.0):
    """Against the float64 `truth`, JAX's float32 error is a small multiple of PyTorch's."""
    truth, torch32, jax32 = by_name(truth), by_name(torch32), by_name(jax32)
    assert truth, "there is nothing to compare"
    assert truth.keys() == jax32.keys()
    for name in truth:
        assert jax32[name].dtype == np.float32, f"{name} is {jax32[name].dtype}"
        theirs, ours = (gap(truth[name], side[name], terms) for side in (torch32, jax32))
        assert np.isfinite(ours), f"{name} is not finite, or has another shape"
        assert ours <= FLOAT32_ERROR_RATIO * theirs + Tolerance.FLOAT32_ROUNDING, (
            f"{name} is {ours:.1e} off in JAX, but {theirs:.1e} in PyTorch"
        )


def assert_identical(expected, actual):
    """Bit for bit."""
    expected, actual = by_name(expected), by_name(actual)
    assert expected, "there is nothing to compare"
    assert expected.keys() == actual.keys()
    for name in expected:
        np.testing.assert_array_equal(actual[name], expected[name], name, strict=True)


def largest(*tensors):
    """The largest finite magnitude among arrays or mappings of them."""
    arrays = [np.abs(array) for group in tensors for array in by_name(group).values()]
    return max(float(array.max(where=np.isfinite(array), initial=0)) for array in arrays)
