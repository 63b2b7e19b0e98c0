"""`lockstep convert` and `lockstep inspect`."""

import fractions
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.optim import lr_scheduler

import jax_impl
import spec
import torch_ref
from jax_impl.cli import main
from spec.optimizers import OPTIMIZERS
from tests.checkpoints.test_files import disk_of
from tests.checkpoints.test_handover import STATEFUL, torch_run
from tests.checkpoints.twins import FlaxNet, TorchNet, flax_optimizer, tensors_of, torch_steps
from tests.support.agreement import assert_agree, assert_identical
from tests.training.common import NET, RECIPE, train

KEYS = ("net", "opt", "sched", "amp")


@pytest.fixture
def lockstep(tmp_path, monkeypatch, capsys):
    """Runs a command line in an empty folder, and gives what it printed."""
    monkeypatch.chdir(tmp_path)

    def run(line, status=0):
        found, printed = main(line.split()), capsys.readouterr()
        assert found == status, printed.err
        return printed.err if status else printed.out

    return run


def plain_run(name="AdamW", seed=0):
    model = TorchNet(seed)
    trained = [(n, p) for n, p in model.named_parameters() if p.ndim == 2]
    optimizer = getattr(torch.optim, name)(
        trained if name == "Muon" else model.parameters(), 0.01, **STATEFUL.get(name, {})
    )
    scaler = torch.amp.GradScaler("cpu", growth_interval=2)
    return model, optimizer, lr_scheduler.StepLR(optimizer, 2, 0.5), scaler


def torch_save(run, **more):
    torch.save(
        {key: part.state_dict() for key, part in zip(KEYS, run, strict=False)} | more, "a.pt"
    )


def torch_load(run, path, keys):
    saved = torch.load(path, weights_only=True)
    for part, key in zip(run, keys, strict=False):
        part.load_state_dict(saved[key])


@pytest.mark.parametrize("name", OPTIMIZERS)
@pytest.mark.usefixtures("float64")
def test_a_run_converted_there_and_back_goes_on_bit_for_bit(lockstep, name):
    old, new = plain_run(name), plain_run(name, seed=1)
    torch_steps(3, *old)
    torch_save(old, epoch=7)
    hints = {"SGD": "--scheduler-every 1", "Muon": "--scheduler-every 1 --frozen conv.* batch_*"}
    hints["Muon"] += " *.bias body.3.*"
    assert "left out: 'epoch'" in lockstep(f"convert a.pt b.safetensors {hints.get(name, '')}")
    expected, found = (
        torch_ref.snapshot(*old, scheduler_every=1),
        spec.Checkpoint.load("b.safetensors"),
    )
    assert_identical(tensors_of(expected), tensors_of(found))
    for field in ("optimizer", "schedule", "loss_scale", "buffers", "param_groups"):
        assert getattr(found, field) == getattr(expected, field)
    lockstep("convert b.safetensors c.pt")
    torch_load(new, "c.pt", ("model", "optimizer", "scheduler", "scaler"))
    for run in (old, new):
        torch_steps(3, *run)
    assert_identical(old[0].state_dict(), new[0].state_dict())
    assert new[2].state_dict() == old[2].state_dict()
    assert new[3].get_scale() == old[3].get_scale()


def test_a_bare_state_dict_stays_one(lockstep):
    torch.save(TorchNet().state_dict(), "a.pt")
    lockstep("convert a.pt b.safetensors")
    assert ("embed.weight", "head.weight") in spec.Checkpoint.load("b.safetensors").tensor_names()
    lockstep("convert b.safetensors c.pt")
    assert_identical(TorchNet().state_dict(), torch.load("c.pt"))


def test_a_flax_modules_run_takes_pytorchs_order_and_keys_from_another_file(lockstep):
    old, new = plain_run(), plain_run(seed=1)
    torch_steps(3, *old)
    torch_save(old)
    saved, model = torch_ref.snapshot(*old), FlaxNet()
    optimizer = flax_optimizer(
        model, saved.optimizer, saved.schedule.schedule, scaler=saved.loss_scale.scaler
    )
    jax_impl.restore(saved, model, optimizer)
    jax_impl.snapshot(model, optimizer).save("b.safetensors")
    assert "pass --like" in lockstep("convert b.safetensors c.pt", 2)
    lockstep("convert b.safetensors c.pt --like a.pt")
    torch_load(new, "c.pt", KEYS)
    for run in (old, new):
        torch_steps(3, *run)
    assert_identical(old[0].state_dict(), new[0].state_dict())


@pytest.mark.usefixtures("float64")
def test_a_run_of_fit_in_jax_loads_into_pytorchs_own_objects(lockstep, data):
    for side in (jax_impl, torch_ref):
        train(side, RECIPE, data, None, side.__name__, dtype="float64")
    assert "left out: fit's history" in lockstep("convert jax_impl c.pt")
    model = torch_ref.build_model(NET, dtype="float64")
    run = model, torch.optim.Adam(model.parameters())
    torch_load(run, "c.pt", ("model", "optimizer"))
    assert_agree(
        tensors_of(spec.Checkpoint.load("torch_ref")), tensors_of(torch_ref.snapshot(*run))
    )


def test_groups_that_only_a_guess_could_name_are_refused(lockstep):
    run = torch_run()
    torch_steps(2, *run)
    torch_save(run)
    assert "their shapes do not tell" in lockstep("convert a.pt b.safetensors", 2)
    assert lockstep("convert a.pt b.safetensors --weights-only").endswith("'opt', 'sched'\n")


def test_an_older_adams_class_must_be_named(lockstep):
    model, optimizer, *_ = plain_run()
    torch_steps(1, model, optimizer)
    state = optimizer.state_dict()
    del state["param_groups"][0]["decoupled_weight_decay"]
    torch_save([model], opt=state)
    assert "name it with --optimizer" in lockstep("convert a.pt b.safetensors", 2)
    assert "is not SGD" in lockstep("convert a.pt b.safetensors --optimizer SGD", 2)
    assert "AdamW's state" in lockstep("convert a.pt b.safetensors --optimizer AdamW")


def test_of_two_models_in_a_file_one_must_be_skipped(lockstep):
    torch_save([TorchNet()], ema=TorchNet(seed=1).state_dict())
    assert "both 'net' and 'ema'" in lockstep("convert a.pt b.safetensors", 2)
    lockstep("convert a.pt b.safetensors --skip net")
    assert_identical(TorchNet(seed=1).state_dict(), spec.Checkpoint.load("b.safetensors").weights)


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda: None, "there is no file at a.pt"),
        (lambda: Path("a.pt").touch(), "is truncated, or is not a file from torch.save"),
        (lambda: torch.save(torch.ones(2), "a.pt"), "holds no state_dict, but a Tensor"),
        (lambda: torch.save({"epoch": 1}, "a.pt"), "holds no model's state_dict"),
        (lambda: torch.save(torch.nn.Linear(2, 2), "a.pt"), "could run code"),
        (lambda: torch_save([TorchNet()], share=fractions.Fraction(1, 3)), "fractions.Fraction"),
    ],
)
def test_a_source_that_cannot_be_converted_is_refused(lockstep, write, message):
    write()
    assert message in lockstep("convert a.pt b.safetensors", 2)
    assert not Path("b.safetensors").exists()


def test_convert_loses_no_file(lockstep):
    spec.Checkpoint({"w": np.ones(10**5)}).save("b.safetensors")
    Path("c.pt").write_text("notes")
    assert "--force" in lockstep("convert b.safetensors c.pt", 2)
    assert "the source itself" in lockstep("convert b.safetensors b.safetensors --force", 2)
    with disk_of(10**5):
        assert "could not write c.pt" in lockstep("convert b.safetensors c.pt --force", 2)
    assert Path("c.pt").read_text() == "notes"
    lockstep("convert b.safetensors c.pt --force")
    assert_identical({"w": np.ones(10**5)}, torch.load("c.pt"))


def test_inspect_prints_each_part_and_each_tensor(lockstep):
    run = torch_run("AdamW")
    run[0].mix.requires_grad = False
    torch_steps(2, *run)
    torch_ref.snapshot(*run).save("b.safetensors")
    assert {" ".join(line.split()) for line in lockstep("inspect b.safetensors").splitlines()} > {
        "optimizer AdamW(lr=0.002)",
        "schedule CosineAnnealingLR(T_max=70, eta_min=0.0001), at step 2",
        "mix (4, 4) float32 frozen",
        "embed.weight (7, 4) float32 tied to head.weight, step 2, exp_avg, exp_avg_sq",
        "conv.weight (4, 4, 4) float32 lr=0.005, step 2, exp_avg, exp_avg_sq",
        "batch_norm.running_var (4,) float32 buffer",
    }


def test_inspect_prints_a_names_control_codes_as_text(lockstep):
    spec.Checkpoint({"a\x1b[2J": np.ones(1)}).save("b.safetensors")
    assert r"'a\x1b[2J'" in lockstep("inspect b.safetensors")


def test_an_output_is_not_given_the_other_formats_suffix(lockstep):
    torch_save([TorchNet()])
    assert "must not be named b.pt" in lockstep("convert a.pt b.pt", 2)
    lockstep("convert a.pt b.safetensors")
    assert "must not be named c.safetensors" in lockstep("convert b.safetensors c.safetensors", 2)


def test_a_tilde_is_the_home_folder(lockstep, data, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    train(torch_ref, RECIPE, data, checkpoint="~/run")
    with pytest.raises(ValueError, match="belongs to another run"):
        train(torch_ref, RECIPE.replace(seed=1), data, checkpoint="~/run")
    assert "MLP" in lockstep("inspect ~/run")
    lockstep("convert ~/run ~/run.pt")
    assert "exists" in lockstep("convert ~/run.pt ~/run", 2)
    lockstep("convert ~/run.pt ~/again")
    assert [path.name for path in tmp_path.iterdir()] == ["home"]


def test_a_folders_name_is_not_given_to_a_file(data, tmp_path):
    with pytest.raises(IsADirectoryError, match="give the path of a file"):
        train(torch_ref, RECIPE, data, checkpoint=f"{tmp_path}/runs/")
