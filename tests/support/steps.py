"""The cross-checks of an optimizer, a loss and an activation."""

import jax
import numpy as np
import optax
import torch

import jax_impl
import spec
import torch_ref
from spec.parity.tolerances import Tolerance
from tests.support.agreement import assert_agree, assert_stable, by_name, largest
from torch_ref.schedules import learning_rate


def torch_updates(optimizer, weights, gradients, schedule=None, clip=None):
    """Each step's updates by the real `torch.optim` class. A gradient may be None."""
    module = torch.nn.ParameterDict(
        {k: torch.nn.Parameter(torch.tensor(v)) for k, v in weights.items()}
    )
    stepper = torch_ref.build_optimizer(optimizer, module)
    rates = [group["lr"] for group in stepper.param_groups]
    updates = {}
    for step, given in enumerate(gradients):
        for group, lr in zip(stepper.param_groups, rates, strict=True):
            group["lr"] = learning_rate(schedule, lr, step)
        before = by_name(dict(module))
        for name, gradient in given.items():
            module[name].grad = None if gradient is None else torch.tensor(gradient)
        if clip is not None:
            torch_ref.clip_gradients(clip, stepper)
        stepper.step()
        updates |= {f"{k} at step {step}": v - before[k] for k, v in by_name(dict(module)).items()}
    return updates


def jax_updates(transformation, weights, gradients):
    params, state, updates = weights, transformation.init(weights), {}
    update = jax.jit(transformation.update)
    for step, given in enumerate(gradients):
        changes, state = update(given, state, params)
        params = optax.apply_updates(params, changes)
        updates |= {
            f"{name} at step {step}": np.asarray(change) for name, change in changes.items()
        }
    return updates


def check_optimizer(optimizer, weights, gradients, schedule=None, clip=None, dtype="float64"):
    """Needs the `float64` fixture. Weights and gradients are float32."""

    def both(dtype, optimizer=optimizer):
        return optimizer, *jax.tree.map(lambda array: array.astype(dtype), (weights, gradients))

    transformation = jax_impl.build_optimizer(optimizer, schedule, clip=clip)
    found = jax_updates(transformation, *both(dtype)[1:])
    truth = torch_updates(*both("float64", _with_eps_of(optimizer, dtype)), schedule, clip)
    # PyTorch's updates can only be read as a difference of weights, which carries their rounding.
    terms = largest(weights) + len(gradients) * largest(truth)
    if isinstance(optimizer, spec.Muon):
        assert_agree(torch_updates(*both(dtype), schedule, clip), found, Tolerance.MUON, terms)
    elif dtype == "float64":
        assert_agree(truth, found, terms=terms)
    else:
        assert_stable(truth, torch_updates(*both(dtype), schedule, clip), found, largest(truth))


def _with_eps_of(optimizer, dtype):
    """Adafactor's default eps depends on the type, which would make float64 another optimizer."""

    def pinned(part):
        if isinstance(optimizer, spec.Adafactor) and part.settings.get("eps", [0])[0] is None:
            return part.replace(eps=(float(np.finfo(dtype).eps), part.eps[1]))
        return part

    return pinned(optimizer).replace(groups=tuple(map(pinned, optimizer.groups)))


def check_function(theirs, ours, x, tolerance=Tolerance.FLOAT64):
    """Values and gradients of two functions of one float32 array, in both precisions."""

    def cotangent(y):
        return np.random.default_rng(0).normal(size=y.shape).astype(np.float32)

    def in_torch(dtype):
        given = torch.tensor(x.astype(dtype), requires_grad=True)
        y = theirs(given)
        y.backward(torch.tensor(cotangent(y).astype(dtype)))
        return by_name({"value": y, "gradient": given.grad})

    @jax.jit
    def in_jax(x):
        y, pull_back = jax.vjp(ours, x)
        return {"value": y, "gradient": pull_back(cotangent(y).astype(x.dtype))[0]}

    truth, terms = in_torch("float64"), max(1.0, largest(x))
    with jax.enable_x64():
        assert_agree(truth, in_jax(x.astype("float64")), tolerance, terms)
    with jax.enable_x64(False):
        assert_stable(truth, in_torch("float32"), in_jax(x), max(terms, largest(truth)))


def check_activation(name, x):
    tolerance = Tolerance.HARDSIGMOID if name == "hardsigmoid" else Tolerance.FLOAT64
    sides = (side.activations.ACTIVATIONS[name] for side in (torch_ref, jax_impl))
    check_function(*sides, x, tolerance)


def check_loss(loss, output, target):
    theirs, ours = torch_ref.build_loss(loss), jax_impl.build_loss(loss)
    check_function(lambda y: theirs(y, torch.tensor(target)), lambda y: ours(y, target), output)
