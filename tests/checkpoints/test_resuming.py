"""`fit(..., checkpoint=path)` saves as it goes, and resumes in either framework."""

import numpy as np
import pytest

import jax_impl
import spec
import torch_ref
from spec.optimizers import OPTIMIZERS
from spec.parity.tolerances import Tolerance
from tests.checkpoints.test_handover import STATEFUL, each_optimizer
from tests.checkpoints.twins import IDS, LABELS, FlaxNet, TorchNet, tensors_of
from tests.support.agreement import assert_agree, assert_identical
from tests.training.common import NET, RECIPE, train

WHOLE_RECIPE = RECIPE.replace(
    optimizer=spec.AdamW(lr=0.05, groups=[spec.Group(params="*.bias", weight_decay=0)]),
    schedule=spec.LinearWarmup(warmup_steps=3, total_steps=20),
    accumulate=2,
    clip=spec.ClipNorm(max_norm=0.5),
    precision="float16",
    scaler=spec.GradScaler(init_scale=2**18, growth_interval=2),
    epochs=4,
)


class Crash(Exception):
    pass


def crash_after(saves, patch):
    """Makes `fit` save after each stride, and fail once it has saved so often."""
    save, count = spec.Checkpoint.save, iter(range(1, saves + 1))

    def failing(checkpoint, path):
        save(checkpoint, path)
        if next(count) == saves:
            raise Crash

    patch.setattr(spec.Checkpoint, "save", failing)
    patch.setattr("spec.training.guards.Budget.due", True)


def test_a_run_resumed_within_an_epoch_is_the_unbroken_one_bit_for_bit(side, data, tmp_path):
    def run(name, seed=0):
        model = side.build_model(NET.replace(dropout=0.3), seed)
        history = side.fit(model, WHOLE_RECIPE, data, data, tmp_path / name)
        return {"losses": history.losses} | side.snapshot(model).weights

    with pytest.MonkeyPatch.context() as patch:
        crash_after(2, patch)
        with pytest.raises(Crash):
            run("broken")
    assert spec.Checkpoint.load(tmp_path / "broken").run.epoch_step == 1
    assert_identical(run("unbroken"), run("broken", seed=1))
    expected, found = (spec.Checkpoint.load(tmp_path / name) for name in ("unbroken", "broken"))
    assert_identical(tensors_of(expected), tensors_of(found))
    assert found.history.json_fields() == expected.history.json_fields()
    assert (found.loss_scale, found.schedule) == (expected.loss_scale, expected.schedule)


def test_a_finished_run_trains_no_more_until_it_is_given_more_epochs(side, data, path):
    finished = train(side, RECIPE, data, None, path)
    written = path.stat().st_mtime_ns
    assert_identical(finished, train(side, RECIPE, data, None, path))
    assert path.stat().st_mtime_ns == written
    longer = RECIPE.replace(epochs=5)
    assert_identical(train(side, longer, data), train(side, longer, data, None, path))


def test_early_stopping_remembers_the_best_weights_from_before_the_break(side, data, path):
    x, y = data
    valid = x, np.where(np.arange(53) % 4, y, (y + 1) % 3)
    recipe = RECIPE.replace(epochs=50, early_stopping=spec.EarlyStopping(patience=3))
    expected = train(side, recipe, data, valid)
    train(side, recipe, data, valid, path, callback=lambda run: run.epochs > run.best_epoch)
    assert not spec.Checkpoint.load(path).history.stopped_early
    assert_identical(expected, train(side, recipe, data, valid, path))
    assert_identical(expected, train(side, recipe, data, valid, path))


@each_optimizer("AdamW")
@pytest.mark.usefixtures("float64")
def test_fit_takes_20_steps_in_pytorch_20_in_jax_and_20_in_pytorch_again(name, data, path):
    groups = [spec.Group(params="layers.1.*", lr=0.002)]
    groups += [spec.Group(params="*.bias", frozen=True)] * (name == "Muon")
    recipe = RECIPE.replace(
        optimizer=OPTIMIZERS[name](lr=0.005, groups=groups, **STATEFUL.get(name, {})),
        schedule=spec.CosineWarmup(warmup_steps=5, total_steps=70),
        batch_size=11,
        epochs=12,
    )
    for side, epochs in [(torch_ref, 4), (jax_impl, 8), (torch_ref, 12)]:
        found = train(side, recipe.replace(epochs=epochs), data, None, path, dtype="float64")
    assert len(found["losses"]) == 60
    tolerance = Tolerance.MUON if name == "Muon" else Tolerance.FLOAT64
    assert_agree(train(torch_ref, recipe, data, dtype="float64"), found, tolerance)


@pytest.mark.slow
@pytest.mark.usefixtures("float64")
def test_fit_hands_a_users_own_module_from_one_framework_to_the_other(path):
    recipe, data = RECIPE.replace(batch_size=6), (IDS, LABELS)
    unbroken, last = TorchNet(), TorchNet(seed=1)
    torch_ref.fit(unbroken, recipe, data)
    torch_ref.fit(TorchNet(), recipe.replace(epochs=1), data, checkpoint=path)
    jax_impl.fit(FlaxNet("float64"), recipe.replace(epochs=2), data, checkpoint=path)
    torch_ref.fit(last, recipe, data, checkpoint=path)
    assert_agree(unbroken.state_dict(), last.state_dict())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"net": NET.replace(activation="relu")}, "its model is MLP"),
        ({"recipe": RECIPE.replace(seed=1)}, "its recipe has seed=0, not 1"),
        ({"recipe": RECIPE.replace(optimizer=spec.Adam())}, r"optimizer=Adam\(lr=0.05\), not"),
        ({"recipe": RECIPE.replace(epochs=2)}, "reached epoch 3, past the recipe's 2"),
        ({"valid": (np.ones((2, 4)), [0, 1])}, "other data"),
        ({"shift": 1e-3}, "other data"),
        ({"dtype": "float64"}, "trained in float32, not float64"),
    ],
)
def test_a_file_from_another_run_is_refused_and_kept(side, data, path, change, message, request):
    train(torch_ref, RECIPE, data, None, path)
    content, options = path.read_bytes(), {"recipe": RECIPE, "shift": 0} | change
    if "dtype" in change:
        request.getfixturevalue("float64")
    data[0][-1, -1] += options.pop("shift")
    with pytest.raises(ValueError, match=f"(?s)belongs to another run.*{message}"):
        train(side, **options, train=data, checkpoint=path)
    assert path.read_bytes() == content


def test_a_file_that_fit_did_not_write_is_refused_and_kept(side, data, path):
    side.snapshot(side.build_model(NET)).save(path)
    for content, message in [(path.read_bytes(), "is a snapshot"), (b"notes", "not a Lockstep")]:
        path.write_bytes(content)
        with pytest.raises(ValueError, match=message):
            train(side, RECIPE, data, None, path)
        assert path.read_bytes() == content


def test_a_path_that_cannot_be_written_fails_before_training(side, data, path):
    path.touch()
    with pytest.raises(OSError, match="could not write"):
        train(side, RECIPE, data, None, path / "run", callback=pytest.fail)


@pytest.mark.slow
def test_a_bert_with_a_tied_head_resumes_bit_for_bit_and_loads_in_the_other(side, path):
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2, "vocab_size": 7}
    net = spec.Bert(num_hidden_layers=1, head=spec.MaskedLM(), **sizes)
    recipe, data = RECIPE.replace(batch_size=6, epochs=2), (IDS, IDS)
    train(side, recipe.replace(epochs=1), data, None, path, net=net)
    expected = train(side, recipe, data, net=net)
    assert_identical(expected, train(side, recipe, data, None, path, net=net))
    other = torch_ref if side is jax_impl else jax_impl
    assert_identical(expected, train(other, recipe, data, None, path, net=net))
