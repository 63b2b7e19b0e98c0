import warnings

import jax
import jax.numpy as jnp
import numpy as np
import optax
import torch
from hypothesis import example, given
from hypothesis import strategies as st

import jax_impl
import spec
import torch_ref
from spec.parity.tolerances import Tolerance
from tests.support.agreement import assert_agree

SCHEDULE, OPTIMIZER = spec.ExponentialLR(gamma=0.5), spec.AdamW(lr=0.1)
scalers = st.builds(
    spec.GradScaler,
    init_scale=st.sampled_from([4.0, 2.0**16, 2.0**126]),
    growth_factor=st.sampled_from([2.0, 4.0]),
    backoff_factor=st.sampled_from([0.5, 0.125]),
    growth_interval=st.integers(1, 3),
)


def in_pytorch(settings, gradients):
    p = torch.nn.Parameter(torch.ones(()))
    optimizer = torch.optim.AdamW([p], **OPTIMIZER.settings)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, SCHEDULE.gamma)
    scaler = torch.amp.GradScaler("cpu", **dict(settings))
    for gradient in gradients:
        optimizer.zero_grad()
        scaler.scale(p * gradient).backward()
        scaler.step(optimizer)
        scaler.update()
        with warnings.catch_warnings(action="ignore"):  # about a scheduler step after a skipped one
            scheduler.step()
        yield {"weight": p.item(), "scale": scaler.get_scale()}


@given(scalers, st.lists(st.sampled_from([1.0, -0.5, np.inf, np.nan]), min_size=1, max_size=8))
@example(spec.GradScaler(init_scale=4, growth_interval=2), [1.0] * 4)
@example(spec.GradScaler(), [np.inf, 1.0])
def test_growth_back_off_and_skipped_steps_follow_grad_scaler(scaler, gradients):
    transformation = jax_impl.build_optimizer(OPTIMIZER, SCHEDULE, scaler=scaler)
    p, update = jnp.ones(()), jax.jit(transformation.update)
    state = transformation.init(p)
    for gradient, expected in zip(gradients, in_pytorch(scaler, gradients), strict=True):
        change, state = update(gradient * jax_impl.loss_scale(state), state, p)
        p = optax.apply_updates(p, change)
        assert_agree(
            expected, {"weight": p, "scale": jax_impl.loss_scale(state)}, Tolerance.FLOAT32
        )


def test_one_overflow_does_not_poison_later_accumulated_steps():
    net = spec.MLP(sizes=(1, 1), bias=False, weight_init=spec.Constant(val=1))
    # The first row's scaled gradient overflows; the loss itself stays finite.
    x, y = np.float32([[1e37], [1], [1], [1], [1], [1]]), np.zeros(6, int)
    recipe = spec.Recipe(
        loss=spec.NLL(),
        optimizer=spec.SGD(lr=0.1),
        batch_size=1,
        accumulate=2,
        shuffle=False,
        scaler=spec.GradScaler(),
    )
    for side in (torch_ref, jax_impl):
        model = side.build_model(net)
        side.fit(model, recipe, (x, y))
        assert_agree(
            1 + 2 * 0.1, side.snapshot(model).weights["layers.0.weight"].item(), Tolerance.FLOAT32
        )
