"""Bad input is refused before any training, with the array and the row."""

import numpy as np
import pytest
import scipy.sparse
import torch
from flax import nnx

import jax_impl
import spec
import torch_ref
from spec.arrays import Inputs
from spec.training.examples import Examples
from tests.support.agreement import assert_identical
from tests.training.common import NET, RECIPE, train


def put(array, row, value):
    changed = array.astype(np.result_type(array, np.array(value)))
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
    r"shape \(53, 1\).*labels of shape \(53,\); use .reshape": lambda x, y: (x, y[:, None]),
    "3 values a row, but the MLP takes 4": lambda x, y: (x[:, :3], y),
    "train targets must hold numbers": lambda x, y: (x, y.astype(str)),
    "must hold numbers, but row 5 holds the NoneType": lambda x, y: (put(x, 5, None), y),
    "at row 3, but it is masked": lambda x, y: (np.ma.masked_equal(x, x[3, 1]), y),
    "is a sparse matrix": lambda x, y: (scipy.sparse.csr_matrix(x), y),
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


def test_a_column_of_labels_does_not_pass_for_probabilities(side, data):
    labels = (data[1][:, None] > 0).astype(int)
    with pytest.raises(RuntimeError):
        torch.nn.functional.cross_entropy(torch.zeros(53, 1), torch.tensor(labels))
    with pytest.raises(ValueError, match=r"not one-hot.*use BCEWithLogits"):
        side.fit(side.build_model(spec.MLP(sizes=(4, 1))), RECIPE, (data[0], labels))


def test_the_rows_of_a_batch_are_not_taken_for_classes(data):
    model = nnx.Sequential(nnx.Linear(4, 1, rngs=nnx.Rngs(0)), lambda column: column[:, 0])
    with pytest.raises(ValueError, match="one number a row"):
        jax_impl.fit(model, RECIPE, (data[0], data[1] / 2))


def test_a_step_without_a_label_is_named_as_the_cause(data):
    labels = np.where(np.arange(53) < 10, data[1], -100)
    with pytest.raises(spec.NonFiniteLossError, match=r"step 1.*Every label of that step"):
        train(torch_ref, RECIPE.replace(shuffle=False), (data[0], labels))


def test_bfloat16_data_is_checked_and_told_apart(data):
    model = torch_ref.build_model(NET).bfloat16()
    with pytest.raises(ValueError, match="holds nan at row 7"):
        torch_ref.predict(model, put(data[0], 7, np.nan))
    first, second = (Examples(Inputs.of(y), y) for y in np.array([[0.25], [0.5]], "bfloat16"))
    assert first.fingerprint() != second.fingerprint()


def test_parts_of_the_wrong_kind_are_refused_at_once(data):
    with pytest.raises(TypeError, match="callback must be one function"):
        train(torch_ref, RECIPE, data, callback=[print])
    with pytest.raises(ValueError, match="must say which Optimizer"):
        RECIPE.replace(optimizer={"lr": 0.1})
