"""Each optimizer as an Optax chain for one parameter, made of stock parts where those agree."""

import jax.numpy as jnp
import optax

import spec
from jax_impl.optim import elementwise, matrices, moments
from jax_impl.optim.moments import Scalar

TORCH_STATE_NAMES = {
    "trace": "momentum_buffer",
    "nu": "square_avg",
    "mu": "grad_avg",
    "e_g": "square_avg",
    "e_x": "acc_delta",
    "averaging": "mu",
}
"""PyTorch's name for each field of a rule's state that is not already called that."""


def reads_layout(own: spec.Optimizer) -> bool:
    """Whether the rule tells rows from columns, and so works in PyTorch's layout."""
    return isinstance(own, spec.Adafactor | spec.Muon)


def rule(own: spec.Optimizer, lr: Scalar, t: Scalar) -> optax.GradientTransformation:
    """The update of a parameter with these settings, at rate `lr` and its own step `t`."""
    descent = _descent(own, lr, t)
    decay = getattr(own, "weight_decay", 0.0)
    if isinstance(own, spec.AdamW | spec.Adafactor | spec.Muon) or getattr(
        own, "decoupled_weight_decay", False
    ):
        stages = [optax.identity(), descent, _decay(decay, -lr)]
    else:
        stages = [_decay(decay, 1.0), descent, optax.identity()]
    return optax.chain(optax.scale(-1 if getattr(own, "maximize", False) else 1), *stages)


def _decay(weight_decay: float, factor: Scalar | float) -> optax.GradientTransformation:
    if isinstance(weight_decay, int | float) and weight_decay == 0:
        return optax.identity()
    return optax.add_decayed_weights(factor * weight_decay)


def _descent(own: spec.Optimizer, lr: Scalar, t: Scalar) -> optax.GradientTransformation:
    match own:
        case spec.Rprop():
            return elementwise.rprop(own, lr, t)
        case spec.ASGD():
            return elementwise.asgd(own, lr, t)
        case spec.Adafactor():
            return matrices.adafactor(own, lr, t)
    return optax.chain(*_direction(own, t), optax.scale(-lr))


def _direction(own: spec.Optimizer, t: Scalar) -> list[optax.GradientTransformation]:
    match own:
        case spec.SGD(momentum=0):
            return []
        case spec.SGD():
            # PyTorch leaves the first gradient undamped.
            damping = optax.scale(jnp.where(t == 1, 1, 1 - own.dampening))
            return [damping, optax.trace(own.momentum, own.nesterov)]
        case spec.RMSprop():
            scale = optax.scale_by_stddev if own.centered else optax.scale_by_rms
            momentum = [optax.trace(own.momentum)] if own.momentum else []
            return [scale(own.alpha, own.eps, eps_in_sqrt=False), *momentum]
        case spec.Adagrad():
            return [elementwise.adagrad(own, t)]
        case spec.Adadelta():
            return [optax.scale_by_adadelta(own.rho, own.eps)]
        case spec.Adam() | spec.AdamW():
            return [moments.adam(own, t)]
        case spec.Adamax():
            return [moments.adamax(own, t)]
        case spec.NAdam():
            return [moments.nadam(own, t)]
        case spec.RAdam():
            return [moments.radam(own, t)]
        case spec.Muon():
            return [matrices.muon(own)]
    raise TypeError(f"{own!r} is not an optimizer that can be built")
