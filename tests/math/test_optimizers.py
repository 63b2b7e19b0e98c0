import inspect

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pydantic
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import jax_impl
import spec
import torch_ref
from spec.optimizers import OPTIMIZERS
from spec.parity.tolerances import Tolerance
from tests.strategies.training import SETTINGS, clips, optimizers, schedules
from tests.strategies.values import EDGES, arrays
from tests.support.agreement import assert_agree
from tests.support.steps import check_optimizer, jax_updates, torch_updates

each_kind = pytest.mark.parametrize("kind", OPTIMIZERS.values(), ids=OPTIMIZERS)
SPEED_ONLY = {"params", "foreach", "fused", "capturable", "differentiable"}


@st.composite
def gradient_sequences(draw, kind):
    """Weights, and eight steps of gradients in which one parameter may be absent at first."""
    shapes = (
        [(3, 5), (6, 2)]
        if kind is spec.Muon
        else [(3, 2), draw(st.sampled_from([(4,), (), (2, 2, 3)]))]
    )
    weights = {name: draw(arrays(shape)) for name, shape in zip("ab", shapes, strict=True)}
    series = {name: draw(arrays((8, *w.shape), (*EDGES, 1e-7))) for name, w in weights.items()}
    gradients = [{name: values[step, ...] for name, values in series.items()} for step in range(8)]
    for step in range(draw(st.sampled_from([0, 0, 2]))):
        gradients[step]["b"] = None
    return weights, gradients


@each_kind
@pytest.mark.parametrize("dtype", ["float64", pytest.param("float32", marks=pytest.mark.slow)])
@pytest.mark.usefixtures("float64")
@given(data=st.data())
def test_updates_match_pytorch(kind, dtype, data):
    optimizer = data.draw(optimizers(kind, patterns=["b"]))
    schedule, clip = data.draw(st.none() | schedules), data.draw(st.none() | clips)
    check_optimizer(optimizer, *data.draw(gradient_sequences(kind)), schedule, clip, dtype)


@each_kind
def test_the_settings_and_defaults_are_pytorchs_and_all_are_drawn(kind):
    arguments = inspect.signature(getattr(torch.optim, kind.__name__)).parameters
    defaults = {name: p.default for name, p in arguments.items() if name not in SPEED_ONLY}
    assert kind().settings == defaults
    assert SETTINGS[kind].keys() | {"lr"} == defaults.keys()


TRAPS = {
    "dampening skips the first step": (spec.SGD(lr=0.1, momentum=0.9, dampening=0.5), [1, 1]),
    "dampening needs momentum": (spec.SGD(lr=0.1, dampening=0.5), [1, 1]),
    "RMSprop decays by .99": (spec.RMSprop(), [1]),
    "RMSprop's eps is outside the root": (spec.RMSprop(), [1e-4]),
    "Adagrad starts at 0": (spec.Adagrad(), [0.1]),
    "Adagrad's eps is outside the root": (spec.Adagrad(lr_decay=0.5), [1e-6, 1e-6]),
    "Adam's decay is L2": (spec.Adam(lr=0.1, weight_decay=0.1), [0]),
    "AdamW decays by .01": (spec.AdamW(lr=0.1), [0]),
    "AMSGrad's maximum precedes the correction": (spec.Adam(lr=0.1, amsgrad=True), [1, 0]),
    "NAdam schedules its momentum": (spec.NAdam(lr=0.1), [1]),
    "Adadelta's lr is 1": (spec.Adadelta(), [1]),
    "bias correction keeps its digits": (spec.Adam(lr=1, betas=(0.9, 0.99999)), [1]),
    "RAdam turns adaptive on time": (spec.RAdam(lr=1, betas=(0.9, 0.99999)), [1, 2] * 5),
    "no gradient, no decay": (spec.AdamW(lr=0.1), [1, None]),
    "steps are counted per parameter": (spec.Adam(lr=0.1), [None, None, None, 1]),
    "frozen means untouched": (
        spec.AdamW(lr=0.1, groups=[spec.Group(params="p", frozen=True)]),
        [1],
    ),
}


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("trap", TRAPS)
@pytest.mark.usefixtures("float64")
def test_known_traps(trap, dtype):
    optimizer, values = TRAPS[trap]
    one = np.ones((), np.float32)
    gradients = [{"p": None if g is None else np.array(g * one), "q": one} for g in values]
    check_optimizer(optimizer, {"p": one, "q": one}, gradients, dtype=dtype)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("SGD", {"lr": -0.1}),
        ("SGD", {"nesterov": True}),
        ("SGD", {"nesterov": True, "momentum": 0.9, "dampening": 0.1}),
        ("Adam", {"betas": (1.0, 0.9)}),
        ("AdamW", {"weight_decay": -1}),
        ("Adadelta", {"rho": 1.5}),
        ("Rprop", {"etas": (1.2, 0.5)}),
        ("Adafactor", {"d": 0.5}),
    ],
)
def test_settings_that_pytorch_refuses_are_refused(name, settings):
    with pytest.raises(ValueError):  # noqa: PT011
        getattr(torch.optim, name)([torch.zeros(1)], **settings)
    with pytest.raises(pydantic.ValidationError):
        getattr(spec, name)(**settings)


@pytest.mark.usefixtures("float64")
def test_clipping_divides_by_the_norm_plus_a_millionth():
    weights, gradient = {"p": np.zeros(2, np.float32)}, np.float32([3e-6, 4e-6])
    check_optimizer(spec.SGD(lr=1), weights, [{"p": gradient}], clip=spec.ClipNorm(max_norm=1e-6))


@pytest.mark.usefixtures("float64")
def test_one_norm_covers_all_groups_but_not_the_frozen():
    groups = [spec.Group(params="b", lr=0.5), spec.Group(params="c", frozen=True)]
    weights = dict.fromkeys("abc", np.ones((), np.float32))
    gradients = {name: np.array(g, np.float32) for name, g in zip("abc", (3, 4, 100), strict=True)}
    check_optimizer(
        spec.SGD(lr=1, groups=groups), weights, [gradients], clip=spec.ClipNorm(max_norm=1)
    )


def test_rprop_keeps_its_step_size_when_the_product_of_gradients_underflows():
    weights, gradients = {"p": np.ones(1, np.float32)}, [{"p": np.float32([1e-30])}] * 3
    found = jax_updates(jax_impl.build_optimizer(spec.Rprop()), weights, gradients)
    assert_agree(torch_updates(spec.Rprop(), weights, gradients), found, Tolerance.FLOAT32)


def test_clipping_in_float16_does_not_overflow():
    given = {"p": np.zeros(2, np.float16)}, [{"p": np.float16([300, 400])}]
    optimizer, clip = spec.SGD(lr=1), spec.ClipNorm(max_norm=1)
    found = jax_updates(jax_impl.build_optimizer(optimizer, clip=clip), *given)
    assert_agree(torch_updates(optimizer, *given, clip=clip), found, Tolerance.FLOAT16)


@pytest.mark.parametrize("side", [jax_impl, torch_ref])
@pytest.mark.parametrize(
    ("optimizer", "message"),
    [
        (
            spec.Adam(groups=[spec.Group(params="layers.0.wieght", lr=1)]),
            "did you mean 'layers.0.weight'",
        ),
        (spec.Adam(groups=[spec.Group(params="*", frozen=True)]), "nothing to train"),
        (spec.Muon(), r"only matrices, but 'layers.0.bias' has shape \(1,\)"),
    ],
)
def test_an_optimizer_that_does_not_fit_the_model_is_refused(side, optimizer, message):
    model, x = side.build_model(spec.MLP(sizes=(1, 1))), np.ones((2, 1))
    with pytest.raises(ValueError, match=message):
        side.fit(model, spec.Recipe(loss=spec.MSE(), optimizer=optimizer), (x, x))


def test_a_parameter_takes_the_settings_of_every_group_that_matches():
    groups = [spec.Group(params="head.*", lr=1), spec.Group(params="*.bias", weight_decay=0)]
    names = [("head.bias",), ("head.weight",), ("body.weight",)]
    expected = [spec.AdamW(lr=1, weight_decay=0), spec.AdamW(lr=1), spec.AdamW()]
    assert spec.AdamW(groups=groups).assign(names) == expected


def test_a_misspelt_group_setting_is_refused():
    with pytest.raises(pydantic.ValidationError, match="did you mean 'weight_decay'"):
        spec.Adam(groups=[spec.Group(params="*", weightdecay=0)])


@pytest.mark.parametrize(
    "params", [jnp.ones(2), [jnp.ones(2), (1.0, None)], {"a": {"b": jnp.ones(2)}}]
)
def test_any_pytree_works_inside_an_optax_chain(params):
    chained = optax.chain(
        optax.scale(2.0), jax_impl.build_optimizer(spec.SGD(lr=0.25, momentum=0.9))
    )
    updates, _ = chained.update(params, chained.init(params))
    assert jax.tree.structure(updates) == jax.tree.structure(params)
    assert all((update == -0.5).all() for update in jax.tree.leaves(updates))


def test_a_later_group_thaws_only_if_it_says_so():
    groups = [
        spec.Group(params="*", frozen=True),
        spec.Group(params="head.*", frozen=False),
        spec.Group(params="*.bias", lr=np.float32(0.5)),
    ]
    optimizer = spec.SGD.model_validate_json(spec.SGD(groups=groups).model_dump_json())
    names = [("body.bias",), ("head.bias",), ("head.weight",)]
    assert optimizer.assign(names) == [None, spec.SGD(lr=0.5), spec.SGD()]


@pytest.mark.parametrize(
    ("parameter", "gradient", "message"),
    [
        (np.ones(3), np.ones((3, 1)), r"shape \(3,\), but its gradient \(3, 1\)"),
        (5, 1.0, "only real floats can be trained, but 'p' is int32"),
        (1 + 2j, 1 + 2j, "only real floats can be trained, but 'p' is complex64"),
    ],
)
def test_a_gradient_that_would_take_a_wrong_step_is_refused(parameter, gradient, message):
    steps, params = jax_impl.build_optimizer(spec.Adam()), {"p": parameter}
    with pytest.raises(ValueError, match=message):
        steps.update({"p": gradient}, steps.init(params), params)


@pytest.mark.parametrize("part", ["schedule", "clip", "scaler"])
def test_a_part_that_is_no_description_is_refused(part):
    with pytest.raises(TypeError, match=f"{part} must be a description"):
        jax_impl.build_optimizer(spec.SGD(), **{part: 1.0})


WRAPPERS = {
    "multi_transform": lambda build: optax.multi_transform(
        {"ours": build(0.1), "theirs": optax.sgd(1)}, {"p": "ours", "q": "theirs"}
    ),
    "MultiSteps": lambda build: optax.MultiSteps(build(0.1), 1),
    "inject_hyperparams": lambda build: optax.inject_hyperparams(
        lambda lr: optax.chain(build(1), optax.scale(lr))
    )(lr=0.1),
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.usefixtures("float64")
def test_inside_an_optax_wrapper_the_steps_are_pytorchs(wrapper):
    wrapped = WRAPPERS[wrapper](lambda lr: jax_impl.build_optimizer(spec.AdamW(lr=lr)))
    params = {"p": jnp.ones(2), "q": jnp.ones(2)}
    parameter = torch.ones(2, requires_grad=True)
    reference, state = torch.optim.AdamW([parameter], lr=0.1), wrapped.init(params)
    update = jax.jit(wrapped.update)
    for _ in range(3):
        updates, state = update(params, state, params)
        params = optax.apply_updates(params, updates)
        parameter.grad = parameter.detach().clone()
        reference.step()
    assert_agree({"p": parameter.detach()}, {"p": params["p"]})
