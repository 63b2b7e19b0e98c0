import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats
import torch
from flax import nnx

import jax_impl
import spec
import torch_ref
from jax_impl import layers
from spec.parity.tolerances import Tolerance
from tests.support.agreement import assert_agree

RNG = np.random.default_rng(0)
UNLIKELY = 1e-4  # a p-value


def pair(theirs, make, *args, **options):
    ours = make(*args, param_dtype=jnp.result_type(float), rngs=nnx.Rngs(0), **options)
    jax_impl.restore(torch_ref.snapshot(theirs), ours)
    return theirs, ours


@pytest.mark.usefixtures("float64")
def test_a_square_weight_is_transposed():
    theirs, ours = pair(torch.nn.Linear(2, 2), layers.Linear, 2, 2)
    assert_agree(theirs(torch.eye(2)), ours(np.eye(2)))


@pytest.mark.usefixtures("float64")
def test_a_convolution_pads_only_if_asked():
    theirs, ours = pair(
        torch.nn.Conv2d(4, 6, (3, 2), 2, groups=2),
        layers.Conv,
        4,
        6,
        (3, 2),
        strides=2,
        feature_group_count=2,
    )
    x = RNG.normal(size=(2, 4, 7, 7))
    assert_agree(theirs(torch.tensor(x)).movedim(1, -1), ours(np.moveaxis(x, 1, -1)))


@pytest.mark.parametrize("x", [[0, 1e-3], [10000, 10001, 10002]], ids=["eps", "large mean"])
def test_layer_norm_matches_in_float32(x):
    theirs, ours = pair(torch.nn.LayerNorm(len(x)), layers.LayerNorm, len(x))
    expected = theirs.double()(torch.tensor(x, dtype=torch.float64))
    assert_agree(expected, ours(np.float32(x)), Tolerance.FLOAT32)


@pytest.mark.usefixtures("float64")
def test_batch_norm_keeps_pytorchs_running_statistics():
    theirs, ours = pair(torch.nn.BatchNorm1d(3), layers.BatchNorm, 3)
    for training in (True, True, False):
        x = 100 + RNG.normal(size=(4, 3))
        theirs.train(training)
        ours.train() if training else ours.eval()
        assert_agree(theirs(torch.tensor(x)), ours(x))
        assert_agree(torch_ref.snapshot(theirs).weights, jax_impl.snapshot(ours).weights)
    with pytest.raises(ValueError, match="over one value"):
        ours(x[:1], use_running_average=False)


@pytest.mark.parametrize("bad", [3, -1, 2**32 + 1])
def test_an_id_out_of_range_is_refused(bad):
    theirs, ours = pair(torch.nn.Embedding(3, 2), layers.Embedding, 3, 2)
    with pytest.raises(IndexError):
        theirs(torch.tensor([0, bad]))
    with pytest.raises(ValueError, match=f"holds {bad} at row 1"):
        ours(np.array([0, bad]))


def test_under_jit_an_id_out_of_range_gives_nan():
    table = layers.Embedding(3, 2, rngs=nnx.Rngs(0))
    vectors = jax.jit(lambda ids: table(ids))(np.array([2, 3, -1]))
    assert np.isnan(vectors).all(1).tolist() == [False, True, True]


def test_the_padding_row_starts_at_zero_and_gets_no_gradient():
    assert not layers.Embedding(3, 2, padding_idx=-3, rngs=nnx.Rngs(0)).embedding[0].any()
    theirs, ours = pair(
        torch.nn.Embedding(3, 1, padding_idx=0), layers.Embedding, 3, 1, padding_idx=0
    )
    theirs(torch.tensor([0, 0, 1])).sum().backward()
    gradients = nnx.grad(lambda table: table(np.array([0, 0, 1])).sum())(ours)
    assert_agree(theirs.weight.grad, gradients["embedding"][...])


def assert_same_distribution(expected, found):
    assert scipy.stats.ks_2samp(np.ravel(expected), np.ravel(found)).pvalue > UNLIKELY


@pytest.mark.parametrize(
    ("theirs", "ours", "sizes"),
    [
        (torch.nn.Linear, layers.Linear, (100, 400)),
        (torch.nn.Embedding, layers.Embedding, (400, 100)),
        (torch.nn.Conv1d, layers.Conv, (20, 400, (5,))),
    ],
)
def test_layers_start_from_pytorchs_distribution(theirs, ours, sizes):
    torch.manual_seed(0)
    found = jax_impl.snapshot(ours(*sizes, rngs=nnx.Rngs(0))).weights
    for name, expected in torch_ref.snapshot(theirs(*sizes)).weights.items():
        assert_same_distribution(expected, found[name])


@pytest.mark.parametrize(
    ("initializer", "name"),
    [
        (None, None),
        (spec.Normal(mean=1, std=2), "normal_"),
        (spec.Uniform(a=-1, b=3), "uniform_"),
        (spec.XavierUniform(gain=2), "xavier_uniform_"),
        (spec.XavierNormal(), "xavier_normal_"),
        (spec.KaimingUniform(a=2), "kaiming_uniform_"),
        (spec.KaimingNormal(mode="fan_out", nonlinearity="tanh"), "kaiming_normal_"),
        (spec.KaimingNormal(nonlinearity="selu"), "kaiming_normal_"),
    ],
    ids=str,
)
def test_initializers_draw_what_torch_nn_init_draws(initializer, name):
    torch.manual_seed(0)
    expected = torch.nn.Linear(100, 400).weight.detach()
    if name:
        getattr(torch.nn.init, name)(expected, **dict(initializer))
    model = jax_impl.build_model(spec.MLP(sizes=(100, 400), weight_init=initializer))
    assert_same_distribution(expected, model.layers[0].kernel[...])


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.9])
def test_dropout_masks_have_the_right_rate_and_are_independent(rate):
    rngs, x = nnx.Rngs(0), jnp.ones((512, 512))
    dropout, other = layers.Dropout(rate, rngs=rngs), layers.Dropout(rate, rngs=rngs)
    output = np.asarray(dropout(x))
    assert set(np.unique(output)) == {0, np.float32(1 / (1 - rate))}
    dropped = output == 0
    assert scipy.stats.binomtest(dropped.sum(), dropped.size, rate).pvalue > UNLIKELY
    neighbours = [np.roll(dropped, 2**power) for power in range(17)]
    for mask in (dropout(x) == 0, other(x) == 0, *neighbours):
        assert scipy.stats.pearsonr(dropped.ravel() * 1.0, np.ravel(mask) * 1.0).pvalue > UNLIKELY


def test_float64_without_64_bit_mode_is_refused_with_the_way_out():
    with pytest.raises(ValueError, match="enable_x64"):
        jax_impl.build_model(spec.MLP(sizes=(1, 1)), dtype="float64")
    with pytest.raises(ValueError, match="enable_x64"):
        layers.Linear(1, 1, param_dtype=jnp.float64, rngs=nnx.Rngs(0))
    with jax.enable_x64():
        model = jax_impl.build_model(spec.MLP(sizes=(1, 1)), dtype="float64")
    with pytest.raises(ValueError, match="enable_x64"):
        jax_impl.predict(model, np.ones((1, 1)))


def test_products_keep_full_precision_unless_the_user_chooses():
    model, x = jax_impl.build_model(spec.MLP(sizes=(2, 2))), jnp.ones((1, 2))
    assert "HIGHEST" in str(jax.make_jaxpr(lambda x: model(x))(x))
    with jax.default_matmul_precision("bfloat16"):
        assert "HIGHEST" not in str(jax.make_jaxpr(lambda x: model(x))(x))
