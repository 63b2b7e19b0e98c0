import jax
import numpy as np
import pytest
from flax import nnx

import jax_impl
import spec

NET = spec.MLP(sizes=(3, 7, 1), dropout=0.25)
RECIPE = spec.Recipe(
    loss=spec.MSE(), optimizer=spec.SGD(lr=0.1), batch_size=8, epochs=4, metrics=("r2",)
)
X = np.random.default_rng(0).standard_normal((30, 3), np.float32)
TRAIN, VALID = ((x, x.sum(1, keepdims=True)) for x in (X[:20], X[20:]))


def alone(model, recipe):
    history = jax_impl.fit(model, recipe, TRAIN, VALID)
    kept = (history.best_epoch or history.epochs) - 1
    return {name: column[kept] for name, column in history.valid.items()}


@pytest.mark.parametrize("stopping", [None, spec.EarlyStopping(patience=1)])
def test_each_run_equals_the_same_run_made_alone(stopping):
    recipe = RECIPE.replace(early_stopping=stopping)
    grid = {"optimizer.lr": [0.01, 0.4], "model.dropout": [0.25, 0]}
    table = jax_impl.sweep(NET, recipe, TRAIN, VALID, seeds=range(2), grid=grid, workers=3)
    assert len(table.drop_duplicates([*grid, "seed"])) == 8
    for row in table.to_dict("records"):
        lr, dropout, seed = row.pop("optimizer.lr"), row.pop("model.dropout"), row.pop("seed")
        model = jax_impl.build_model(NET.replace(dropout=dropout), seed)
        assert row == alone(model, recipe.replace(optimizer=spec.SGD(lr=lr), seed=seed))


def test_seeds_and_rates_share_one_compiled_step(compiled):
    grid = {"optimizer.lr": [0.01, 0.02]}
    net = spec.MLP(sizes=(3, 11, 1))
    jax_impl.sweep(net, RECIPE, TRAIN, VALID, seeds=range(3), grid=grid, workers=3)
    assert sum("take_step" in event["fun_name"] for event in compiled) == 1


def test_a_module_of_ones_own_is_swept_in_the_callers_64_bit_mode():
    def build(seed):
        return nnx.Linear(3, 1, param_dtype=np.float64, rngs=nnx.Rngs(seed))

    with jax.enable_x64():
        (row,) = jax_impl.sweep(build, RECIPE, TRAIN, VALID, seeds=[5]).to_dict("records")
        assert row == {"seed": 5} | alone(build(5), RECIPE.replace(seed=5))


def test_a_run_that_blows_up_is_reported_and_the_others_finish():
    table = jax_impl.sweep(NET, RECIPE, TRAIN, VALID, grid={"optimizer.lr": [1e9, 0.1]})
    assert table["loss"].isna().tolist() == table["error"].notna().tolist() == [True, False]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"grid": {"optimizer.lrr": [1]}}, "SGD has no such field"),
        ({"grid": {"optimizer.lr": 0.1}}, "needs a list"),
        ({"grid": {"optimizer.lr": [0.1, -1]}}, "lr"),
        ({"grid": {"seed": [1]}}, "seeds="),
        ({"valid": None}, "needs valid="),
        ({"train": iter([TRAIN])}, "cannot be a generator"),
    ],
)
def test_a_bad_sweep_is_refused_before_any_run(options, message):
    with pytest.raises(ValueError, match=message):
        jax_impl.sweep(pytest.fail, RECIPE, **{"train": TRAIN, "valid": VALID} | options)


def test_one_module_is_not_trained_by_two_runs():
    model = jax_impl.build_model(NET)
    with pytest.raises(ValueError, match="the same module for two runs"):
        jax_impl.sweep(lambda seed: model, RECIPE, TRAIN, VALID, seeds=range(2), workers=1)
