"""Comparing optimizers, histories and checkpoints."""

import dataclasses

import numpy as np
import optax
import pytest
import torch

import jax_impl
import spec
import torch_ref
from spec import Cause
from tests.parity.ports import floats, pair

SCHEDULE = spec.LinearWarmup(warmup_steps=10, total_steps=100)


def report_on(optimizer, transformation, **options):
    own = torch_ref.trace_optimizer(optimizer, **options)
    return spec.compare(own, jax_impl.trace_optimizer(transformation))


@pytest.mark.parametrize(
    ("optimizer", "transformation", "step", "setting"),
    [
        (spec.Adam(), optax.adam(1e-3), None, None),
        (spec.RMSprop(), optax.rmsprop(0.01, 0.99, eps_in_sqrt=False), None, None),
        (spec.AdamW(), optax.adamw(1e-3), 1, "weight_decay"),
        (
            spec.Adam(weight_decay=0.1),
            optax.adamw(1e-3, weight_decay=0.1),
            1,
            "decoupled_weight_decay",
        ),
        (spec.Adam(), optax.adam(1e-3, b2=0.98), 2, "betas"),
        (spec.Adam(), optax.adam(optax.linear_schedule(1e-3, 0, 100)), 2, "schedule"),
        (spec.RMSprop(), optax.rmsprop(0.01), 1, "alpha"),
        (spec.RMSprop(), optax.rmsprop(0.01, 0.99), 1, "eps"),
        (spec.Adagrad(), optax.adagrad(0.01), 1, "initial_accumulator_value"),
        (spec.SGD(lr=0.1, momentum=0.9, dampening=0.5), optax.sgd(0.1, 0.9), 2, "dampening"),
        (spec.NAdam(), optax.nadam(2e-3), 1, None),
    ],
)
def test_the_first_step_that_differs_and_the_setting(optimizer, transformation, step, setting):
    report = report_on(optimizer, transformation)
    assert (report.ok, report.step, report.setting) == (step is None, step, setting), report


def test_a_real_optimizer_with_a_schedule_and_clipping():
    optimizer, clip = (
        torch.optim.AdamW(torch.nn.Linear(2, 2).parameters(), lr=0.1),
        spec.ClipNorm(max_norm=1),
    )
    ours = jax_impl.build_optimizer(spec.AdamW(lr=0.1), SCHEDULE, clip=clip)
    report_on(optimizer, ours, schedule=SCHEDULE, clip=clip).assert_ok()
    assert not report_on(optimizer, ours, schedule=SCHEDULE).ok
    assert not optimizer.state


def test_a_parameter_that_only_one_side_decays_is_named():
    reference, port = pair("MLP")
    matrices, vectors = ([p for p in reference.parameters() if p.ndim == n] for n in (2, 1))
    optimizer = torch.optim.AdamW([{"params": matrices}, {"params": vectors, "weight_decay": 0}])
    report = spec.compare(
        torch_ref.trace_optimizer(optimizer, model=reference, steps=5),
        jax_impl.trace_optimizer(optax.adamw(1e-3, weight_decay=0.01), model=port, steps=5),
    )
    assert report.setting == "weight_decay"
    assert reference.get_parameter(report.first_divergence).ndim == 1


def test_a_scheduler_is_not_passed_over():
    optimizer = torch.optim.SGD([torch.nn.Parameter(torch.ones(2))], lr=0.1)
    torch.optim.lr_scheduler.StepLR(optimizer, 5)
    with pytest.raises(ValueError, match="has a scheduler"):
        torch_ref.trace_optimizer(optimizer)


def test_optimizer_traces_of_different_lengths_are_refused():
    with pytest.raises(ValueError, match="same `steps`"):
        report_on(spec.Adam(), optax.adam(1e-3), steps=3)


def test_an_optimizer_trace_survives_its_file(tmp_path):
    torch_ref.trace_optimizer(spec.AdamW()).save(tmp_path / "steps")
    loaded = spec.OptimizerTrace.load(tmp_path / "steps")
    assert spec.compare(loaded, torch_ref.trace_optimizer(spec.AdamW())).ok
    assert spec.compare(loaded, torch_ref.trace_optimizer(spec.Adam())).step == 1


def test_two_runs_agree_until_their_recipes_part():
    data, config = (floats(8, 4), floats(8, 2, seed=1)), spec.MLP(sizes=(4, 2))

    def run(side, **settings):
        model = side.build_model(config)
        recipe = spec.Recipe(loss=spec.MSE(), optimizer=spec.SGD(lr=0.1, **settings), epochs=5)
        return side.fit(model, recipe, train=data), side.snapshot(model)

    own, same, other = run(torch_ref), run(jax_impl), run(torch_ref, momentum=0.9)
    assert all(map(spec.compare, own, same))
    losses, weights = map(spec.compare, own, other)
    assert (losses.step, losses.first_divergence) == (3, "losses.2")
    assert (weights.ok, weights.cause) == (False, Cause.WEIGHTS)


@pytest.mark.parametrize(
    ("own", "theirs", "step"),
    [([], [], None), ([1, 2], [1], 2), ([1, np.nan], [1, np.nan], 2), ([0, 0], [0, 1], 2)],
)
def test_these_histories_are_never_ok(own, theirs, step):
    report = spec.compare(*(spec.History(np.float32(losses)) for losses in (own, theirs)))
    assert (report.ok, report.step) == (False, step)


def test_a_huge_first_loss_excuses_no_later_one():
    histories = (spec.History(np.float32([1e6, last])) for last in (1, 2))
    assert spec.compare(*histories).step == 2


def test_a_huge_buffer_excuses_no_weight():
    mask = np.full(3, -1e9, np.float32)
    sides = (spec.Checkpoint({"mask": mask, "gain": np.float32([gain])}) for gain in (1, 2))
    assert spec.compare(*sides).first_divergence == "gain"


def test_validation_is_compared_too():
    own, theirs = (spec.History(np.ones(2), valid={"loss": [1.0, last]}) for last in (0.5, 0.6))
    assert spec.compare(own, theirs).first_divergence == "valid.loss.1"


def test_checkpoints_name_the_tensor_and_what_happened_to_it():
    w = floats(4, 4)
    own = spec.Checkpoint({"a.weight": w, "a.bias": w[0]})
    for changes, cause in [(w.T, Cause.TRANSPOSED), (w.astype("float16"), Cause.PRECISION)]:
        report = spec.compare(own, spec.Checkpoint(own.weights | {"a.weight": changes}))
        assert (report.first_divergence, report.cause) == ("a.weight", cause)
    assert spec.compare(own, spec.Checkpoint({"a.weight": w})).first_divergence == "a.bias"
    assert spec.compare(own, own.renamed({"a": "b"}), {"a": "b"}).ok
    assert not spec.compare(spec.Checkpoint({}), spec.Checkpoint({})).ok


def test_checkpoints_compare_their_optimizers():
    model = torch.nn.Linear(2, 2)
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.ones(2)).sum().backward()
    optimizer.step()
    own = torch_ref.snapshot(model, optimizer)
    assert spec.compare(own, torch_ref.snapshot(model, optimizer)).ok
    other = dataclasses.replace(own, optimizer=spec.Adam(eps=1e-6))
    assert spec.compare(own, other).first_divergence == "optimizer.eps"
    optimizer.state[model.bias]["exp_avg"] *= 2
    report = spec.compare(own, torch_ref.snapshot(model, optimizer))
    assert report.first_divergence == "optimizer.bias.exp_avg"


def test_records_of_two_kinds_are_refused():
    with pytest.raises(TypeError, match="not History and Checkpoint"):
        spec.compare(spec.History(np.ones(1)), spec.Checkpoint({}))
