"""Bad input is refused before any training, with the array and the row."""

import numpy as np
import pytest
from flax import nnx

import jax_impl
import spec
from tests.support.agreement import assert_identical
from tests.training.common import NET, RECIPE


def put(array, row, value):
    changed = array.astype(np.result_type(array, value))
    changed[row] = value
    return changed


CASES = {
    "train inputs has 53, train targets has 52": lambda x, y: (x, y[1:]),
    "train is empty": lambda x, y: (x[:0], y[:0]),
    "train inputs holds nan at row 7": lambda x, y: (put(x, 7, np.nan), y),
    "train inputs holds inf at row 2, but every value must be finite in float32": lambda x, y: (
        put(x, 2, 1e300),
        y,
    ),
    "train targets holds nan at row 4": lambda x, y: (x, put(y, 4, np.nan)),
    "train targets holds 3 at row 9, but labels run from 0 to 2": lambda x, y: (x, put(y, 9, 3)),
    "train targets holds -1 at row 9": lambda x, y: (x, put(y, 9, -1)),
    "train targets holds 4294967297 at row 9": lambda x, y: (x, put(y, 9, 2**32 + 1)),
    "must hold integer labels, not float32": lambda x, y: (x, y / 2),
    r"train targets has shape \(53, 1\).*needs labels of shape \(53,\)": lambda x, y: (
        x,
        y[:, None],
    ),
    "3 values a row, but the MLP takes 4": lambda x, y: (x[:, :3], y),
    "train targets must hold numbers": lambda x, y: (x, y.astype(str)),
    "rows of train inputs differ in length": lambda x, y: ([[1, 2], [3]], [0, 1]),
    "the model takes x": lambda x, y: ((x, x), y),
    r"must be a pair \(inputs, targets\)": lambda x, y: x,
}


@pytest.mark.parametrize("message", CASES)
def test_bad_data_is_refused_and_the_model_is_untouched(side, data, message):
    model = side.build_model(NET)
    before = side.snapshot(model).weights
    with pytest.raises((ValueError, TypeError), match=message):
        side.fit(model, RECIPE, CASES[message](*data))
    assert_identical(before, side.snapshot(model).weights)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"loss": spec.MSE()}, r"shape \(53,\), but MSE needs .* \(53, 3\)"),
        ({"loss": spec.CrossEntropy(weight=(1, 2))}, "2 values for 3 classes"),
        ({"loss": None}, "the recipe has no loss"),
        ({"early_stopping": spec.EarlyStopping(patience=1)}, "need valid="),
    ],
)
def test_a_recipe_that_does_not_fit_the_data_is_refused(side, data, changes, message):
    with pytest.raises(ValueError, match=message):
        side.fit(side.build_model(NET), RECIPE.replace(**changes), data)


def test_bad_validation_data_is_refused_too(side, data):
    with pytest.raises(ValueError, match="valid targets holds 5 at row 1"):
        side.fit(side.build_model(NET), RECIPE, data, (data[0], put(data[1], 1, 5)))


def test_hinge_refuses_labels_of_0_and_1(side):
    model, recipe = side.build_model(spec.MLP(sizes=(1, 1))), RECIPE.replace(loss=spec.Hinge())
    with pytest.raises(ValueError, match="holds 0 at row 1, but Hinge takes targets of -1 and 1"):
        side.fit(model, recipe, ([[1.0], [2.0]], [[1], [0]]))


def test_a_64_bit_integer_never_wraps():
    model, ids = nnx.Embed(3, 3, rngs=nnx.Rngs(0)), np.array([0, 2**32 + 1])
    with pytest.raises(ValueError, match="holds 4294967297 at row 1"):
        jax_impl.predict(model, ids)
    with pytest.raises(ValueError, match="holds 4294967297 at row 1"):
        jax_impl.fit(model, RECIPE, (ids, [0, 0]))
