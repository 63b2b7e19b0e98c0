"""A run in a user's own loop moves from PyTorch to JAX and back."""

import dataclasses

import numpy as np
import optax
import pytest
import torch
from flax import nnx
from torch.optim import lr_scheduler

import jax_impl
import spec
import torch_ref
from spec.optimizers import OPTIMIZERS
from spec.parity.tolerances import Tolerance
from tests.checkpoints.twins import (
    FlaxNet,
    TorchNet,
    flax_optimizer,
    jax_steps,
    tensors_of,
    torch_steps,
)
from tests.support.agreement import assert_agree, assert_identical

# Settings under which each optimizer keeps all the state that it can.
STATEFUL = {
    "SGD": {"momentum": 0.9, "dampening": 0.3},
    "RMSprop": {"momentum": 0.5, "centered": True},
    "Adagrad": {"lr_decay": 0.01, "initial_accumulator_value": 0.1},
    "Adam": {"amsgrad": True, "weight_decay": 0.01},
    "ASGD": {"t0": 10},
}
COSINE = spec.CosineAnnealingLR(T_max=70, eta_min=1e-4)


def torch_run(name="Adam", seed=0, **settings):
    """A model, an optimizer with two groups, and its scheduler."""
    model = TorchNet(seed)
    trained = [p for p in model.parameters() if name != "Muon" or p.ndim == 2]
    groups = [{"params": trained[::2]}, {"params": trained[1::2], "lr": 0.002}]
    optimizer = getattr(torch.optim, name)(groups, lr=0.005, **STATEFUL.get(name, {}) | settings)
    return model, optimizer, lr_scheduler.CosineAnnealingLR(optimizer, **dict(COSINE))


def through(path, checkpoint):
    checkpoint.save(path)
    return spec.Checkpoint.load(path)


def each_optimizer(*fast):
    """Each compiles its own step, so only some are in the fast suite."""
    names = [pytest.param(n, marks=[] if n in fast else [pytest.mark.slow]) for n in OPTIMIZERS]
    return pytest.mark.parametrize("name", names)


@each_optimizer("SGD", "Adafactor")
@pytest.mark.usefixtures("float64")
def test_20_steps_in_pytorch_20_in_jax_and_20_in_pytorch_equal_60(name, path):
    unbroken, first, last = torch_run(name), torch_run(name), torch_run(name, seed=1)
    start = torch_ref.snapshot(unbroken[0]).weights
    torch_steps(60, *unbroken)

    torch_steps(20, *first)
    checkpoint = through(path, torch_ref.snapshot(*first, scheduler_every=1))
    model = FlaxNet("float64")
    optimizer = flax_optimizer(model, checkpoint.optimizer, checkpoint.schedule.schedule)
    jax_impl.restore(checkpoint, model, optimizer)
    jax_steps(20, model, optimizer)
    torch_ref.restore(through(path, jax_impl.snapshot(model, optimizer)), *last)
    torch_steps(20, *last)

    expected, found = (
        {key: tensor - start.get(key, 0) for key, tensor in tensors_of(end).items()}
        for end in (torch_ref.snapshot(*run, scheduler_every=1) for run in (unbroken, last))
    )
    assert_agree(expected, found, Tolerance.MUON if name == "Muon" else Tolerance.FLOAT64)


@pytest.mark.parametrize(
    ("name", "settings"),
    [*((name, {}) for name in OPTIMIZERS), ("Adam", {"fused": True}), ("Adam", {"foreach": True})],
)
def test_within_pytorch_a_restored_loop_goes_on_bit_for_bit(name, settings, path):
    old, new = torch_run(name, **settings), torch_run(name, seed=1, **settings)
    torch_steps(3, *old)
    torch_ref.restore(through(path, torch_ref.snapshot(*old, scheduler_every=1)), *new)
    for run in (old, new):
        torch_steps(3, *run)
    assert_identical(
        *(tensors_of(torch_ref.snapshot(*run, scheduler_every=1)) for run in (old, new))
    )


def test_within_jax_a_restored_loop_goes_on_bit_for_bit(path):
    nadam = spec.NAdam(groups=[spec.Group(params="mix", frozen=True)])
    transformation = jax_impl.build_optimizer(nadam, COSINE)
    old, new = (
        (model, nnx.Optimizer(model, transformation, wrt=nnx.Param))
        for model in (FlaxNet(), FlaxNet())
    )
    jax_steps(3, *old)
    jax_impl.restore(through(path, jax_impl.snapshot(*old)), *new)
    for run in (old, new):
        jax_steps(3, *run)
    assert_identical(*(tensors_of(jax_impl.snapshot(*run)) for run in (old, new)))
    assert new[1].step[...] == 6


@pytest.mark.slow
@pytest.mark.usefixtures("float64")
def test_the_loss_scale_and_a_scheduler_that_moves_once_an_epoch_are_carried():
    def run():
        model = TorchNet()
        optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
        scaler = torch.amp.GradScaler("cpu", init_scale=4, growth_interval=3)
        return model, optimizer, lr_scheduler.ExponentialLR(optimizer, 0.5), scaler

    def epochs(count, model, optimizer, scheduler, scaler):
        for _ in range(count):
            torch_steps(4, model, optimizer, scaler=scaler)
            scheduler.step()

    old, new = run(), run()
    epochs(1, *old)
    saved = torch_ref.snapshot(*old, scheduler_every=4)
    model = FlaxNet("float64")
    optimizer = flax_optimizer(
        model, saved.optimizer, saved.schedule.schedule, scaler=saved.loss_scale.scaler
    )
    jax_impl.restore(saved, model, optimizer)
    jax_steps(4, model, optimizer)
    torch_ref.restore(jax_impl.snapshot(model, optimizer), *new, scheduler_every=4)
    epochs(2, *old)
    epochs(1, *new)
    assert_agree(old[0].state_dict(), new[0].state_dict())
    assert new[3].state_dict() == old[3].state_dict()
    assert new[3].get_scale() == 4 * 2**4


@pytest.mark.parametrize(
    ("name", "arguments", "schedule"),
    [
        ("constant", (2,), spec.ConstantWarmup(warmup_steps=2)),
        ("linear", (2, 9), spec.LinearWarmup(warmup_steps=2, total_steps=9)),
        ("cosine", (2, 9, 1.5), spec.CosineWarmup(warmup_steps=2, total_steps=9, num_cycles=1.5)),
    ],
)
def test_hugging_faces_schedulers_are_recognized(name, arguments, schedule):
    from transformers import optimization

    model = TorchNet()
    optimizer = torch.optim.AdamW(model.parameters())
    scheduler = getattr(optimization, f"get_{name}_schedule_with_warmup")(optimizer, *arguments)
    torch_steps(3, model, optimizer, scheduler)
    saved = torch_ref.snapshot(model, optimizer, scheduler)
    assert (saved.optimizer, saved.schedule.schedule) == (spec.AdamW(), schedule)
    assert saved.schedule.step == 3


def test_a_schedule_in_the_users_own_code_is_checked_by_its_rate():
    theirs, ours = TorchNet(), FlaxNet()
    optimizer = torch.optim.Adam(theirs.parameters())
    scheduler = lr_scheduler.LambdaLR(optimizer, lambda step: 0.9**step)
    torch_steps(3, theirs, optimizer, scheduler)
    saved = torch_ref.snapshot(theirs, optimizer, scheduler)
    right, wrong = (
        flax_optimizer(ours, saved.optimizer, spec.ExponentialLR(gamma=gamma))
        for gamma in (0.9, 0.5)
    )
    with pytest.raises(ValueError, match=r"step 3 is 0.000729, but the new schedule gives 0.00012"):
        jax_impl.restore(saved, ours, wrong)
    jax_impl.restore(saved, ours, right)
    assert jax_impl.snapshot(ours, right).schedule.step == 3


def test_a_parameter_that_has_taken_no_step_starts_afresh():
    theirs, ours = TorchNet(), FlaxNet()
    optimizer = torch.optim.Adam(theirs.parameters())
    torch_steps(2, theirs, optimizer)
    saved = torch_ref.snapshot(theirs, optimizer)
    used = flax_optimizer(ours, saved.optimizer)
    jax_impl.restore(saved, ours, used)
    del optimizer.state[theirs.mix]
    jax_impl.restore(torch_ref.snapshot(theirs, optimizer), ours, used)
    found = jax_impl.snapshot(ours, used).optimizer_state
    assert found.keys() == saved.optimizer_state.keys() - {"mix"}


@pytest.fixture
def saved():
    run = torch_run()
    torch_steps(2, *run)
    return torch_ref.snapshot(*run)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"optimizer": spec.AdamW()}, "the state of Adam, but the optimizer is AdamW"),
        ({"optimizer": spec.Adam()}, r"before, but Adam\(\) now; use build_optimizer"),
        ({"schedule": None}, "it follows CosineAnnealingLR.* but the optimizer none"),
        ({"schedule": spec.StepLR(step_size=2)}, "its schedule is CosineAnnealingLR.*not StepLR"),
        ({"scaler": spec.GradScaler()}, "it holds no loss scale"),
    ],
)
def test_jax_refuses_an_optimizer_that_would_take_other_steps(saved, change, message):
    model, given = FlaxNet(), {"optimizer": saved.optimizer, "schedule": COSINE} | change
    optimizer = flax_optimizer(model, **given)
    before = tensors_of(jax_impl.snapshot(model, optimizer))
    with pytest.raises(ValueError, match=message):
        jax_impl.restore(saved, model, optimizer)
    assert_identical(before, tensors_of(jax_impl.snapshot(model, optimizer)))


def test_pytorch_refuses_an_optimizer_that_would_take_other_steps(saved):
    model, optimizer, _ = torch_run()
    before = torch_ref.snapshot(model).weights
    for other, message in [
        (optimizer, "has a scheduler, which would be left behind"),
        (torch.optim.Adam(model.parameters()), "now in one group with 'mix'"),
        (torch.optim.Adam([model.mix]), "trained before, but not now"),
    ]:
        with pytest.raises(ValueError, match=message):
            torch_ref.restore(saved, model, other)
        assert not other.state
    assert_identical(before, torch_ref.snapshot(model).weights)


def test_state_of_the_wrong_shape_is_refused(saved):
    state = saved.optimizer_state | {"mix": {"step": np.ones(()), "exp_avg": np.ones(3)}}
    with pytest.raises(ValueError, match=r"state for 'mix' is .* but Adam keeps"):
        torch_ref.restore(dataclasses.replace(saved, optimizer_state=state), *torch_run())


def test_what_pytorch_holds_and_jax_cannot_is_refused_by_name():
    class Lookahead(torch.optim.Adam):
        pass

    model = TorchNet()
    adam = torch.optim.Adam(model.parameters())
    for arguments, message in [
        ((torch.optim.LBFGS(model.parameters()),), "LBFGS cannot be carried over"),
        ((Lookahead(model.parameters()),), "Lookahead cannot be carried over"),
        ((torch.optim.Adam(TorchNet().parameters()),), "is not the model's"),
        ((adam, lr_scheduler.ReduceLROnPlateau(adam)), "ReduceLROnPlateau cannot be carried over"),
        ((adam, torch_run()[2]), "must drive the optimizer"),
    ]:
        with pytest.raises(ValueError, match=message):
            torch_ref.snapshot(model, *arguments)


def test_a_scheduler_that_lags_its_optimizer_is_not_taken_to_move_each_step():
    model, optimizer, scheduler = torch_run()
    torch_steps(4, model, optimizer)
    scheduler.step()
    with pytest.raises(ValueError, match="taken 4 steps, but its CosineAnnealingLR only 1"):
        torch_ref.snapshot(model, optimizer, scheduler)


def test_a_scheduler_that_outruns_its_optimizer_is_not_taken_to_move_each_step():
    model, optimizer, scheduler = torch_run()
    torch_steps(1, model, optimizer)
    for _ in range(4):
        scheduler.step()
    with pytest.raises(ValueError, match="taken only 1 steps, but its CosineAnnealingLR 4"):
        torch_ref.snapshot(model, optimizer, scheduler)
    with pytest.raises(ValueError, match="scheduler_every must be at least 1"):
        torch_ref.snapshot(model, optimizer, scheduler, scheduler_every=0)
    assert torch_ref.snapshot(model, optimizer, scheduler, scheduler_every=1).step == 4


def test_a_state_dict_of_tensors_is_no_checkpoint():
    with pytest.raises(TypeError, match="is a Tensor; make it with snapshot"):
        jax_impl.restore(spec.Checkpoint(TorchNet().state_dict()), FlaxNet())


@pytest.mark.parametrize(
    ("transformation", "message"),
    [
        (optax.adam(0.1), "exactly one from jax_impl.build_optimizer"),
        (
            optax.chain(jax_impl.build_optimizer(spec.SGD()), optax.ema(0.9)),
            r"opt_state\[1\].count cannot be carried over",
        ),
    ],
)
def test_what_jax_holds_and_pytorch_cannot_is_refused_by_name(transformation, message):
    model = FlaxNet()
    with pytest.raises(ValueError, match=message):
        jax_impl.snapshot(model, nnx.Optimizer(model, transformation, wrt=nnx.Param))
