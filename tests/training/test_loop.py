"""What the shared loop promises, on both sides."""

import signal
import warnings

import jax
import numpy as np
import pandas as pd
import pytest
import sklearn.metrics
import torch

import jax_impl
import spec
import torch_ref
from spec.parity.tolerances import Tolerance
from spec.training.validation import judge
from tests.support.agreement import assert_agree, assert_identical
from tests.training.common import NET, RECIPE, train


def test_validation_scores_are_those_of_the_predictions(side, data):
    x, y = data
    model = side.build_model(NET.replace(dropout=0.2))
    history = side.fit(
        model, RECIPE.replace(epochs=5, validate_every=2, metrics=["accuracy"]), data, data
    )
    logits = side.predict(model, x)
    assert history.valid["epoch"] == [2, 4, 5]
    assert history.valid["accuracy"][-1] == sklearn.metrics.accuracy_score(y, logits.argmax(1))
    expected = torch.nn.functional.cross_entropy(torch.tensor(logits), torch.tensor(y))
    assert_agree(expected, history.valid["loss"][-1], Tolerance.FLOAT32)


def test_r2_is_scikit_learns(data):
    outputs, targets = data[0], np.c_[data[0][::-1, :3], np.ones(53)]
    assert_agree(sklearn.metrics.r2_score(targets, outputs), spec.metrics.r2(outputs, targets))


@pytest.mark.parametrize(
    ("outputs", "targets", "loss", "expected"),
    [
        ([[1, 2], [2, 1], [0, 1]], [1, 1, -100], None, 1 / 2),
        ([[1, 2], [2, 1]], [[0.2, 0.8], [0.9, 0.1]], spec.CrossEntropy(), 1),
        ([[1, 2], [-2, 1]], [[1, 1], [1, 1]], spec.BCEWithLogits(), 3 / 4),
        ([[0.1], [-3], [2]], [[1], [-1], [-1]], spec.Hinge(), 2 / 3),
        ([[0.1], [-3], [2]], [1, 0, 0], None, 2 / 3),
    ],
)
def test_accuracy_reads_each_kind_of_target(outputs, targets, loss, expected):
    assert spec.metrics.accuracy(outputs, targets, loss) == expected


def test_patience_stops_the_run_and_restores_the_best_weights(side, data):
    x, y = data
    valid = x, np.where(np.arange(53) % 4, y, (y + 1) % 3)
    model = side.build_model(NET)
    recipe = RECIPE.replace(epochs=50, early_stopping=spec.EarlyStopping(patience=3))
    history = side.fit(model, recipe, data, valid)
    assert history.stopped_early
    assert history.best_epoch == np.argmin(history.valid["loss"]) + 1 == history.epochs - 3
    best = train(side, RECIPE.replace(epochs=history.best_epoch), data)
    del best["losses"]
    assert_identical(best, side.snapshot(model).weights)


def test_a_target_stops_the_run_when_it_is_first_reached(side, data):
    pair = data[0], data[0][:, :3]
    stopping = spec.EarlyStopping(metric="r2", target=0.9)
    recipe = RECIPE.replace(loss=spec.MSE(), batch_size=None, epochs=500, early_stopping=stopping)
    *before, last = side.fit(side.build_model(NET), recipe, pair, pair).valid["r2"]
    assert max(before) < 0.9 <= last


def test_gains_below_min_delta_do_not_renew_patience():
    rule = spec.EarlyStopping(patience=2, min_delta=0.1)
    assert judge(rule, [1.0, 0.95, 0.92]) == (2, True)
    assert judge(rule, [1.0, 0.95, 0.85]) == (2, False)
    assert judge(rule, [np.nan, 1.0, np.nan]) == (1, False)


def test_a_callback_sees_the_live_model_and_can_stop_the_run(side, data):
    model, seen = side.build_model(NET), []

    def callback(history):
        seen.append({"losses": history.losses} | side.snapshot(model).weights)
        return history.epochs == 2

    assert side.fit(model, RECIPE, data, callback=callback).epochs == 2
    assert_identical(train(side, RECIPE.replace(epochs=1), data), seen[0])


def test_arrays_that_the_caller_holds_survive_training(data):
    model = jax_impl.build_model(NET)
    held = [model.layers[0].kernel[...]]
    jax_impl.fit(model, RECIPE, data, callback=lambda _: held.append(model.layers[0].kernel[...]))
    assert len({np.asarray(kernel).tobytes() for kernel in held}) == 4


def test_ctrl_c_leaves_the_model_at_a_whole_step(side, data, monkeypatch):
    engine = jax_impl.train.engine.JaxEngine if side is jax_impl else torch_ref.train.TorchEngine
    run, taken = engine.run, []

    def interrupted_run(self, steps):
        if steps.first:
            signal.raise_signal(signal.SIGINT)
        taken.extend(run(self, steps))
        return np.array(taken[steps.first :])

    recipe, model = RECIPE.replace(batch_size=None, epochs=1000), side.build_model(NET)
    with monkeypatch.context() as patch:
        patch.setattr(engine, "run", interrupted_run)
        with pytest.raises(KeyboardInterrupt):
            side.fit(model, recipe, data)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert 1 < len(taken) < 1000
    expected = train(side, recipe.replace(epochs=len(taken)), data)
    assert_identical(expected, {"losses": np.array(taken)} | side.snapshot(model).weights)


def test_a_loss_that_blows_up_stops_the_run_with_the_last_good_weights(side, data):
    net, pair = spec.MLP(sizes=(4, 4)), (data[0], data[0])
    recipe = spec.Recipe(loss=spec.MSE(), optimizer=spec.SGD(lr=10), epochs=1000)
    model = side.build_model(net)
    with pytest.raises(spec.NonFiniteLossError, match=r"the loss is inf at step \d+") as caught:
        side.fit(model, recipe, pair)
    good = train(side, recipe.replace(epochs=caught.value.step), pair, net=net)
    assert np.isfinite(good.pop("losses")).all()
    assert_identical(good, side.snapshot(model).weights)


@pytest.mark.parametrize("rows", [6, 4], ids=["midway", "at the last step"])
def test_an_update_that_is_not_finite_is_undone(side, rows):
    net = spec.MLP(sizes=(1, 1), bias=False, weight_init=spec.Constant(val=0))
    x, y = np.float32([[1], [1], [1], [1e30], [1], [1]])[:rows], np.zeros(rows, int)
    recipe = spec.Recipe(loss=spec.NLL(), optimizer=spec.SGD(lr=1e10), batch_size=1, shuffle=False)
    x[:3] = 1e-10
    model = side.build_model(net)
    with pytest.raises(spec.NonFiniteLossError, match="weights from before step 3"):
        side.fit(model, recipe, (x, y))
    assert_agree([[3.0]], side.snapshot(model).weights["layers.0.weight"], Tolerance.FLOAT32)


def test_a_second_fit_compiles_nothing(data, compiled):
    net, recipe = NET.replace(dropout=0.1), RECIPE.replace(metrics=["accuracy"])
    jax_impl.fit(jax_impl.build_model(net), recipe, data, data)
    assert compiled
    compiled.clear()
    other = recipe.replace(seed=1, epochs=7, optimizer=spec.Adam(lr=0.3))
    jax_impl.fit(jax_impl.build_model(net, seed=1), other, (data[0][:41], data[1][:41]), data)
    assert not compiled


def test_dropout_follows_the_seed_and_differs_from_step_to_step(side, data):
    recipe = RECIPE.replace(optimizer=spec.SGD(lr=0), batch_size=None)
    first, again, other = (
        train(side, recipe.replace(seed=seed), data, net=NET.replace(dropout=0.5))["losses"]
        for seed in (0, 0, 1)
    )
    assert_identical(first, again)
    assert len({*first, *other}) == 6


def test_the_callers_data_mode_and_random_state_are_left_alone(side, data):
    for array in data:
        array.flags.writeable = False
    torch_state, numpy_state = torch.get_rng_state(), np.random.get_state()[1]
    model = side.build_model(NET.replace(dropout=0.5))
    model.eval()
    with warnings.catch_warnings(action="error"):
        side.fit(model, RECIPE, data, data)
    assert model.dropout.deterministic if side is jax_impl else not model.training
    assert torch.equal(torch_state, torch.get_rng_state())
    assert_identical(numpy_state, np.random.get_state()[1])


@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        torch.tensor,
        jax.numpy.asarray,
        lambda a: pd.DataFrame(a).squeeze(),
    ],
    ids=["list", "column-major", "torch", "jax", "pandas"],
)
def test_other_containers_train_like_numpy_arrays(side, data, convert):
    assert_identical(train(side, RECIPE, data), train(side, RECIPE, tuple(map(convert, data))))


@pytest.mark.parametrize("rows", [0, 1, 5, 1100])
def test_predict_takes_any_number_of_rows_with_dropout_off(side, rows):
    x = np.random.default_rng(0).normal(size=(rows, 2, 2)).astype(np.float32)
    net = NET.replace(dropout=0.5)
    expected = torch_ref.build_model(net).eval()(torch.tensor(x))
    assert_agree(expected, side.predict(side.build_model(net), x), Tolerance.FLOAT32)


def test_a_history_survives_its_file(data, tmp_path):
    history = torch_ref.fit(torch_ref.build_model(NET), RECIPE, data, data)
    history.save(tmp_path / "history")
    loaded = spec.History.load(tmp_path / "history")
    assert_identical(history.losses, loaded.losses)
    assert loaded.json_fields() == history.json_fields()
