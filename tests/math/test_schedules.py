import numpy as np
import pytest
import torch
import transformers.optimization as hugging_face
from hypothesis import example, given

import jax_impl
import spec
import torch_ref
from spec.parity.tolerances import Tolerance
from tests.strategies.training import schedules
from tests.support.agreement import assert_agree

REAL = {
    spec.ConstantWarmup: hugging_face.get_constant_schedule_with_warmup,
    spec.LinearWarmup: hugging_face.get_linear_schedule_with_warmup,
    spec.CosineWarmup: hugging_face.get_cosine_schedule_with_warmup,
    spec.StepLR: torch.optim.lr_scheduler.StepLR,
    spec.ExponentialLR: torch.optim.lr_scheduler.ExponentialLR,
    spec.CosineAnnealingLR: torch.optim.lr_scheduler.CosineAnnealingLR,
}


def real_factors(schedule, lr, steps):
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=lr)
    scheduler = REAL[type(schedule)](optimizer, *dict(schedule).values())
    factors = []
    for _ in range(steps):
        factors.append(optimizer.param_groups[0]["lr"] / lr)
        optimizer.step()
        scheduler.step()
    return np.array(factors)


@pytest.mark.usefixtures("float64")
@given(schedules)
@example(spec.LinearWarmup(warmup_steps=2, total_steps=2))
@example(spec.ConstantWarmup(warmup_steps=0))
@example(spec.CosineWarmup(warmup_steps=3, total_steps=11, num_cycles=1.5))
@example(spec.StepLR(step_size=3))
@example(spec.ExponentialLR(gamma=0.9))
@example(spec.CosineAnnealingLR(T_max=7, eta_min=0.01))
def test_factors_match_the_real_schedulers_past_their_end(schedule):
    steps, lr = np.arange(40), 0.05
    expected = real_factors(schedule, lr, len(steps))
    assert_agree(expected, list(map(torch_ref.build_schedule(schedule, lr), steps)), terms=1)
    assert_agree(expected, jax_impl.build_schedule(schedule, lr)(steps), terms=1)


@pytest.mark.parametrize(
    ("schedule", "step"),
    [
        (spec.LinearWarmup(warmup_steps=100_000, total_steps=200_000), 1),
        (spec.LinearWarmup(warmup_steps=0, total_steps=100_000), 99_999),
        (spec.ExponentialLR(gamma=0.99999), 100_000),
        (spec.CosineAnnealingLR(T_max=7), 1_000_001),
    ],
)
def test_float32_keeps_its_digits_in_long_runs(schedule, step):
    expected = torch_ref.build_schedule(schedule)(step)
    assert_agree(expected, jax_impl.build_schedule(schedule)(step), Tolerance.FLOAT32_ROUNDING)
