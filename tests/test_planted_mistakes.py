"""The cross-checks can fail: each porting mistake, planted in `jax_impl`, is caught by one."""

import functools
from unittest import mock

import hypothesis
import jax
import jax.numpy as jnp
import optax
import pytest
from flax import nnx
from hypothesis import strategies as st

import spec
from jax_impl import activations, layers, losses, schedules
from jax_impl.optim import build, elementwise, moments, rules
from spec.optimizers import OPTIMIZERS
from tests import test_models
from tests.math import test_activations, test_losses, test_optimizers, test_schedules
from tests.strategies import training
from tests.strategies.values import arrays


def cross_check(test, strategies=None, **arguments):
    """One of the suite's own hypothesis tests, ending at its first failure without shrinking it."""
    drawing = hypothesis.given(**strategies or {"data": st.data()})(test.hypothesis.inner_test)
    phases = (hypothesis.Phase.explicit, hypothesis.Phase.generate)
    settings = hypothesis.settings(
        hypothesis.settings.get_profile("seeded"), phases=phases, report_multiple_bugs=False
    )
    return functools.partial(settings(drawing), **arguments)


def activation(name, wrong):
    test = test_activations.test_values_and_slopes_match_pytorch
    check = cross_check(test, {"x": arrays((3, 4))}, name=name)
    return mock.patch.dict(activations.ACTIVATIONS, {name: wrong}), check


def optimizer(kind, module, name, wrong):
    check = cross_check(test_optimizers.test_updates_match_pytorch, kind=kind, dtype="float64")
    return mock.patch.object(module, name, wrong), check


def every_optimizer(name, wrong):
    checks = [optimizer(kind, build, name, wrong)[1] for kind in OPTIMIZERS.values()]
    return mock.patch.object(build, name, wrong), lambda: [check() for check in checks]


def loss(kind, name, wrong):
    check = cross_check(test_losses.test_values_and_gradients_match_pytorch, kind=kind)
    return mock.patch.object(losses, name, wrong), check


def schedule(wrong):
    test = test_schedules.test_factors_match_the_real_schedulers_past_their_end
    check = cross_check(test, {"schedule": training.schedules})
    return mock.patch.object(schedules, "_after_warmup", wrong), check


def model(kind, layer, wrong):
    check = cross_check(test_models.test_outputs_and_gradients_match_pytorch, kind=kind)
    return mock.patch.object(layer, "__call__", wrong), check


def damped_from_the_start(own, _t, real=rules._direction):
    return real(own, 2)


def eps_under_the_root(own, _t, real=rules._direction):
    return [optax.scale_by_rms(own.alpha, own.eps), *real(own, _t)[1:]]


def decay_always_decoupled(own, lr, t, real=build.rule):
    return real(own.model_copy(update={"decoupled_weight_decay": True}), lr, t)


def one_norm_for_each_tensor(clip, gradients, real=build.clip_gradients):
    return {path: real(clip, g) for path, g in gradients.items()}


def halved(*arguments, real=losses._elementwise):
    return real(*arguments) / 2


def pos_weight_on_both_terms(own, output, target, real=losses._elementwise):
    weight = jnp.broadcast_to(jnp.array(own.pos_weight or 1, output.dtype), output.shape)
    return weight * real(own.replace(pos_weight=None), output, target)


def normalized(own, output, target, real=losses._over_classes):
    return real(own, jax.nn.log_softmax(output, min(1, output.ndim - 1)), target)


def divided_by_the_count(own, *arguments, real=losses.divisor):
    return real(own.replace(weight=None), *arguments)


def square_kernel_untransposed(self, x, real=layers.Linear.__call__):
    kernel = self.kernel[...]
    if self.in_features != self.out_features:
        return real(self, x)
    return real(self, x) + x @ (kernel.T - kernel)


def dropout_unscaled(self, x, real=layers.Dropout.__call__):
    return real(self, x) * (1 if self.deterministic else 1 - self.rate)


def stock_eps(self, x):
    with mock.patch.object(self, "epsilon", 1e-6):
        return nnx.LayerNorm.__call__(self, x)


MISTAKES = {
    "GELU approximated": activation("gelu", jax.nn.gelu),
    "relu written as maximum": activation("relu", lambda x: jnp.maximum(x, 0)),
    "leaky_relu's slope at 0": activation("leaky_relu", jax.nn.leaky_relu),
    "hardtanh's slope at 1": activation("hardtanh", jax.nn.hard_tanh),
    "softmax over the rows": activation("softmax", lambda x: jax.nn.softmax(x, 0)),
    "softmax that overflows": activation(
        "softmax", lambda x: jnp.exp(x) / jnp.exp(x).sum(-1, keepdims=True)
    ),
    "first gradient damped": optimizer(spec.SGD, rules, "_direction", damped_from_the_start),
    "RMSprop's eps under the root": optimizer(
        spec.RMSprop, rules, "_direction", eps_under_the_root
    ),
    "stock Adagrad": optimizer(
        spec.Adagrad, elementwise, "adagrad", lambda *_: optax.scale_by_rss()
    ),
    "stock NAdam": optimizer(
        spec.NAdam,
        moments,
        "nadam",
        lambda own, _: optax.scale_by_adam(*own.betas, own.eps, nesterov=True),
    ),
    "stock AMSGrad": optimizer(
        spec.AdamW,
        moments,
        "adam",
        lambda own, _: (optax.scale_by_amsgrad if own.amsgrad else optax.scale_by_adam)(
            *own.betas, own.eps
        ),
    ),
    "no bias correction": optimizer(spec.Adamax, moments, "_correction", lambda _, t: t**0),
    "Adam's decay decoupled": optimizer(spec.Adam, build, "rule", decay_always_decoupled),
    "one norm for each tensor": every_optimizer("clip_gradients", one_norm_for_each_tensor),
    "MSE halved": loss(spec.MSE, "_elementwise", halved),
    "pos_weight on both terms": loss(spec.BCEWithLogits, "_elementwise", pos_weight_on_both_terms),
    "NLL normalizes": loss(spec.NLL, "_over_classes", normalized),
    "weighted mean over the count": loss(spec.NLL, "divisor", divided_by_the_count),
    "rate held after warm-up": schedule(lambda _, step: jnp.ones_like(step)),
    "square weight untransposed": model(spec.MLP, layers.Linear, square_kernel_untransposed),
    "dropout unscaled": model(spec.MLP, layers.Dropout, dropout_unscaled),
    "LayerNorm's stock eps": model(spec.BertLayer, layers.LayerNorm, stock_eps),
}


@pytest.mark.parametrize("mistake", MISTAKES)
@pytest.mark.usefixtures("float64")
def test_a_cross_check_catches(mistake):
    planted, check = MISTAKES[mistake]
    with planted, pytest.raises(AssertionError, match=r"\d off|inf off|is not finite"):
        check()
