"""Our models and optimizers are ordinary NNX modules and Optax transformations."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import orbax.checkpoint as ocp
import pytest
from flax import nnx

import jax_impl
import spec
import torch_ref
from jax_impl.naming import leaves_by_path
from spec.arrays import main_output
from spec.parity.tolerances import Tolerance
from tests.support.agreement import assert_agree, assert_identical

RNG = np.random.default_rng(0)
MODELS = {
    "MLP": (spec.MLP(sizes=(4, 6, 3), dropout=0.2), RNG.normal(size=(3, 2, 4))),
    "Bert": (
        spec.Bert(
            vocab_size=9,
            hidden_size=4,
            num_hidden_layers=1,
            num_attention_heads=2,
            intermediate_size=6,
            max_position_embeddings=5,
            head=spec.SequenceClassification(num_labels=3),
        ),
        RNG.integers(9, size=(3, 2, 5)),
    ),
}


@pytest.fixture(params=MODELS)
def built(request):
    """A model with dropout off, three batches for it, and PyTorch's outputs."""
    config, batches = MODELS[request.param]
    model = jax_impl.build_model(config)
    model.eval()
    reference = torch_ref.build_model(config)
    expected = np.stack([torch_ref.predict(reference, batch) for batch in batches])
    return model, jnp.asarray(batches), expected


def call(model, batch):
    return main_output(model(batch))


@pytest.mark.parametrize(
    "over_batches",
    [
        nnx.jit(lambda model, batches: jnp.stack([call(model, batch) for batch in batches])),
        nnx.jit(nnx.vmap(call, in_axes=(None, 0))),
        nnx.scan(call, in_axes=(None, 0), out_axes=0),
    ],
    ids=["jit", "vmap", "scan"],
)
def test_a_transformed_model_gives_pytorchs_outputs(built, over_batches):
    model, batches, expected = built
    assert_agree(expected, over_batches(model, batches), Tolerance.FLOAT32)


def test_remat_keeps_the_gradients_and_the_dropout_masks(built):
    model, batches, _ = built
    model.train()

    def gradients(run):
        of = nnx.jit(nnx.grad(lambda model: jnp.square(run(model, batches[0])).sum()))
        return np.concatenate([g.ravel() for g in jax.tree.leaves(of(nnx.clone(model)))])

    assert_agree(gradients(call), gradients(nnx.remat(call)), Tolerance.FLOAT32)


def test_dropout_moves_on_from_one_jitted_call_to_the_next(built):
    model, batches, _ = built
    model.train()
    jitted = nnx.jit(call)
    assert not np.array_equal(jitted(model, batches[0]), jitted(model, batches[0]))


def train_by_hand(model, optimizer, data, steps):
    loss = jax_impl.build_loss(spec.CrossEntropy())

    @nnx.jit
    def step(model, optimizer, x, y):
        value, gradients = nnx.value_and_grad(lambda model: loss(model(x), y))(model)
        optimizer.update(model, gradients)
        return value

    return np.array([step(model, optimizer, *data) for _ in range(steps)])


NET = spec.MLP(sizes=(4, 6, 3))
DATA = RNG.normal(size=(8, 4)), RNG.integers(3, size=8)
RULE = spec.NAdam(lr=0.1, groups=[spec.Group(params="*.bias", lr=0.01)])


@pytest.mark.usefixtures("float64")
def test_a_users_own_loop_over_an_optax_chain_takes_pytorchs_steps():
    model = jax_impl.build_model(NET, dtype="float64")
    chain = optax.chain(optax.clip(0.05), jax_impl.build_optimizer(RULE))
    losses = train_by_hand(model, nnx.Optimizer(model, chain, wrt=nnx.Param), DATA, 6)
    recipe = spec.Recipe(
        loss=spec.CrossEntropy(), optimizer=RULE, clip=spec.ClipValue(clip_value=0.05), epochs=6
    )
    history = torch_ref.fit(torch_ref.build_model(NET, dtype="float64"), recipe, DATA)
    assert_agree(history.losses, losses)


def test_orbax_saves_a_run_that_then_goes_on_unchanged(tmp_path):
    def start(seed):
        model = jax_impl.build_model(NET.replace(dropout=0.3), seed)
        return model, nnx.Optimizer(model, jax_impl.build_optimizer(RULE), wrt=nnx.Param)

    first, second = start(0), start(1)
    train_by_hand(*first, DATA, 3)
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(tmp_path / "run", nnx.state(first))
        checkpointer.wait_until_finished()
        nnx.update(second, checkpointer.restore(tmp_path / "run", nnx.state(second)))
    assert_identical(train_by_hand(*first, DATA, 3), train_by_hand(*second, DATA, 3))
    assert_identical(*(leaves_by_path(nnx.state(run[0], nnx.Param)) for run in (first, second)))
