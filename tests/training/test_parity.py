"""`fit` takes PyTorch's steps, and `torch_ref.fit` those of a loop written by hand."""

import numpy as np
import optax
import pytest
import torch
from flax import nnx
from hypothesis import given
from hypothesis import strategies as st

import jax_impl
import spec
import torch_ref
from jax_impl import layers
from spec.optimizers import OPTIMIZERS
from spec.parity.tolerances import Tolerance, for_dtype
from tests.strategies.training import LOSSES, clips, losses_with_targets, optimizers, schedules
from tests.strategies.values import seeds
from tests.support.agreement import assert_agree, assert_identical
from tests.training.common import NET, RECIPE, train


@pytest.mark.usefixtures("float64")
def test_the_reference_equals_a_plain_pytorch_loop(data):
    x, y = map(torch.tensor, data)
    recipe = RECIPE.replace(
        seed=7, schedule=spec.StepLR(step_size=4, gamma=0.5), clip=spec.ClipNorm(max_norm=0.3)
    )
    start = torch_ref.snapshot(torch_ref.build_model(NET))
    model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Tanh(), torch.nn.Linear(8, 3))
    torch_ref.restore(start.renamed({"layers.0": "0", "layers.1": "2"}), model)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.05)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 4, 0.5)
    losses = []
    for epoch in range(3):
        for rows in torch.tensor(np.random.default_rng([7, epoch]).permutation(53)).split(10):
            optimizer.zero_grad()
            loss = torch.nn.functional.cross_entropy(model(x[rows]), y[rows])
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 0.3)
            optimizer.step()
            scheduler.step()
            losses.append(loss.item())
    expected = torch_ref.snapshot(model).renamed({"0": "layers.0", "2": "layers.1"}).weights
    assert_agree(expected | {"losses": losses}, train(torch_ref, recipe, data, dtype="float64"))


@st.composite
def jobs(draw):
    rows = draw(st.integers(1, 13))
    x = np.random.default_rng(draw(seeds)).normal(size=(rows, 4))
    loss, y = draw(losses_with_targets(draw(st.sampled_from(LOSSES)), (rows, 3), ["mean", "sum"]))
    # Muon's bfloat16 rounding grows from step to step; its updates are checked one by one.
    kind = draw(st.sampled_from([kind for kind in OPTIMIZERS.values() if kind is not spec.Muon]))
    recipe = spec.Recipe(
        loss=loss,
        optimizer=draw(optimizers(kind, patterns=["*.bias", "layers.0.weight"])),
        batch_size=draw(st.none() | st.integers(1, 15)),
        accumulate=draw(st.integers(1, 3)),
        epochs=draw(st.integers(1, 2)),
        seed=draw(seeds),
        shuffle=draw(st.booleans()),
        schedule=draw(st.none() | schedules),
        clip=draw(st.none() | clips),
        scaler=draw(st.sampled_from([None, spec.GradScaler(growth_interval=2)])),
    )
    return recipe, (x, y)


def outcome(side, recipe, data):
    try:
        return train(side, recipe, data, dtype="float64")
    except spec.NonFiniteLossError as error:
        return {"failed at step": error.step}


@pytest.mark.usefixtures("float64")
@given(jobs())
def test_any_recipe_takes_pytorchs_steps(job):
    recipe, data = job
    assert spec.Recipe.model_validate_json(recipe.model_dump_json()) == recipe
    assert_agree(outcome(torch_ref, recipe, data), outcome(jax_impl, recipe, data), terms=1)


@pytest.mark.usefixtures("float64")
def test_accumulation_equals_the_whole_batch_and_a_short_last_window_steps(side, data):
    x, y = data
    y = np.where(np.arange(53) % 4, y, -100)
    recipe = RECIPE.replace(
        loss=spec.CrossEntropy(weight=(1, 2, 5)), clip=spec.ClipNorm(max_norm=0.1)
    )
    whole = train(torch_ref, recipe.replace(batch_size=21), (x, y), dtype="float64")
    assert len(whole["losses"]) == 3 * 3
    assert_agree(
        whole, train(side, recipe.replace(batch_size=7, accumulate=3), (x, y), dtype="float64")
    )


@pytest.mark.usefixtures("float64")
def test_unequal_batches_accumulate_without_fit(data):
    x, y = data
    y = np.where(np.arange(53) < 3, -100, y)
    loss, parts = spec.CrossEntropy(weight=(1, 2, 5)), [slice(0, 3), slice(3, 40), slice(40, 53)]
    whole, theirs = (torch_ref.build_model(NET, dtype="float64") for _ in range(2))
    expected = torch_ref.build_loss(loss)(whole(torch.tensor(x)), torch.tensor(y))
    expected.backward()
    batches = [(torch.tensor(x[part]), torch.tensor(y[part])) for part in parts]
    assert_agree(expected, torch_ref.accumulate_gradients(theirs, loss, batches))
    assert_agree(whole.layers[0].weight.grad, theirs.layers[0].weight.grad)

    ours = jax_impl.build_model(NET, dtype="float64")
    accumulate = nnx.jit(jax_impl.accumulate_gradients, static_argnums=1)
    value, gradients = accumulate(ours, loss, [(x[part], y[part]) for part in parts])
    assert_agree(expected, value)
    assert_agree(whole.layers[0].weight.grad, gradients["layers"][0]["kernel"][...].T)


class TorchNet(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.norm = torch.nn.Embedding(5, 4), torch.nn.BatchNorm1d(4)
        self.head, self.unused = torch.nn.Linear(4, 3), torch.nn.Linear(2, 2)

    def forward(self, x, ids):
        return self.head(self.norm(x + self.table(ids)))


class FlaxNet(nnx.Module):
    def __init__(self):
        options = {"param_dtype": np.float64, "rngs": nnx.Rngs(0)}
        self.table, self.norm = layers.Embedding(5, 4, **options), layers.BatchNorm(4, **options)
        self.head, self.unused = nnx.Linear(4, 3, **options), nnx.Linear(2, 2, **options)

    def __call__(self, x, ids):
        return self.head(self.norm(x + self.table(ids)))


@pytest.mark.parametrize("own", ["module", "module, loss and optimizer"])
@pytest.mark.usefixtures("float64")
def test_users_own_parts_train_alike_and_leave_the_unreached_untouched(data, own):
    x, y = data
    inputs = {"x": x, "ids": np.arange(53, dtype=np.int32) % 5}
    theirs, ours = TorchNet(), FlaxNet()
    start = torch_ref.snapshot(theirs)
    jax_impl.restore(start, ours)
    recipe = RECIPE.replace(
        optimizer=spec.AdamW(lr=0.05), accumulate=2, clip=spec.ClipNorm(max_norm=0.5)
    )
    torch_parts = jax_parts = {}
    if own != "module":
        recipe = recipe.replace(loss=None, optimizer=None)
        torch_parts = {
            "loss": torch.nn.CrossEntropyLoss(),
            "optimizer": torch.optim.AdamW(theirs.parameters()),
        }
        jax_parts = {
            "loss": lambda z, y: optax.softmax_cross_entropy_with_integer_labels(z, y).mean(),
            "optimizer": optax.adamw(1e-3, weight_decay=0.01),
        }
    expected = torch_ref.fit(theirs, recipe, (inputs, y), (inputs, y), **torch_parts)
    found = jax_impl.fit(ours, recipe, (inputs, y), (inputs, y), **jax_parts)
    weights = jax_impl.snapshot(ours).weights
    assert_agree(expected.losses, found.losses)
    assert_agree(expected.valid, found.valid)
    assert_agree(torch_ref.snapshot(theirs).weights, weights)
    assert_identical(start.weights["unused.weight"], weights["unused.weight"])


@pytest.mark.usefixtures("float64")
def test_an_nnx_optimizer_goes_on_from_its_state(data):
    recipe = RECIPE.replace(shuffle=False, epochs=1)
    expected = train(torch_ref, recipe.replace(epochs=2), data, dtype="float64")
    model = jax_impl.build_model(NET, dtype="float64")
    optimizer = nnx.Optimizer(model, jax_impl.build_optimizer(recipe.optimizer), wrt=nnx.Param)
    losses = [jax_impl.fit(model, recipe, data, optimizer=optimizer).losses for _ in range(2)]
    assert_agree(expected, {"losses": np.concatenate(losses)} | jax_impl.snapshot(model).weights)
    assert optimizer.step[...] == 12


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_mixed_precision_follows_autocast_over_float32_weights(data, precision):
    recipe = RECIPE.replace(optimizer=spec.SGD(lr=0.1), precision=precision)
    found = train(jax_impl, recipe, data)
    assert_agree(train(torch_ref, recipe, data), found, for_dtype(precision))
    assert {array.dtype for array in found.values()} == {np.dtype(np.float32)}
    assert (
        found["losses"] != train(jax_impl, recipe.replace(precision=None), data)["losses"]
    ).all()


def test_a_scale_that_overflows_float16_backs_off_as_in_pytorch(data, tmp_path):
    scaler = spec.GradScaler(init_scale=2.0**24, growth_interval=100)
    recipe = RECIPE.replace(
        optimizer=spec.SGD(lr=0.1), precision="float16", scaler=scaler, accumulate=2, epochs=5
    )
    paths = tmp_path / "torch", tmp_path / "jax"
    expected = train(torch_ref, recipe, data, checkpoint=paths[0])
    assert_agree(expected, train(jax_impl, recipe, data, checkpoint=paths[1]), Tolerance.FLOAT16)
    theirs, ours = (spec.Checkpoint.load(path).loss_scale for path in paths)
    assert theirs == ours
    assert ours.scale < scaler.init_scale
    assert ours.growth_tracker > 0
