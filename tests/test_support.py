"""The assertions that every cross-check ends in refuse what they should."""

import numpy as np
import pytest

from spec.parity.tolerances import gap
from tests.support.agreement import assert_agree, assert_identical, assert_stable

X = np.array([1.0, 2.0])


@pytest.mark.parametrize("check", [assert_agree, assert_identical])
@pytest.mark.parametrize(
    ("expected", "actual"),
    [
        (X, X + 1e-9),
        (X * 1e-30, X * 2e-30),
        (X, X[None]),
        (X, np.array([1.0, np.nan])),
        (X * 0, X * 1e-300),
        ({"a": X, "b": X}, {"a": X}),
        ({}, {}),
    ],
)
def test_what_differs_is_refused(check, expected, actual):
    with pytest.raises(AssertionError):
        check(expected, actual)


def test_nan_is_never_agreement_but_an_equal_infinity_is():
    assert gap([np.nan], [np.nan]) == gap([np.inf], [-np.inf]) == np.inf
    assert gap([np.inf, 4.0], [np.inf, 3.0]) == 0.25


def test_stability_is_judged_by_pytorchs_own_error():
    def off_by(error):
        return np.float32(X * (1 + error))

    assert_stable(X, off_by(1e-4), off_by(5e-4))
    with pytest.raises(AssertionError, match="off in JAX"):
        assert_stable(X, off_by(1e-6), off_by(5e-4))
    with pytest.raises(AssertionError, match="float64"):
        assert_stable(X, off_by(0), X)
