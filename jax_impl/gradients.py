"""The gradient of a loss over several batches, as if they were one."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array
from jax.custom_derivatives import CustomVJPPrimal, SymbolicZero
from jax.typing import ArrayLike
from jaxtyping import Bool, Float, Shaped

import spec
from jax_impl import losses
from jax_impl.losses import LossFunction, Output, Scalar, Target
from jax_impl.packing import Packed
from jax_impl.precision import autocast, check_integers, full_precision
from spec.arrays import Inputs, main_output
from spec.models.base import config_of
from spec.recipe import Precision
from spec.training.prediction import for_loss


class Batch(NamedTuple):
    """Inputs and targets. If rows were added to reach a fixed shape, `real` marks the others.

    A stack of batches is a `Batch` with one more leading axis on each array.
    """

    inputs: Inputs | Packed
    targets: Shaped[Any, "rows ..."]
    real: Bool[Any, " rows"] | None = None


def accumulate_gradients(
    model: nnx.Module,
    loss: spec.Loss | LossFunction,
    batches: Sequence[tuple[Any, Target]],
    *,
    precision: Precision | None = None,
    scale: ArrayLike = 1.0,
) -> tuple[Scalar, nnx.State]:
    """The loss on all the batches' rows, and the gradient of `scale` times it.

    Each batch is `(inputs, targets)`, and they may differ in size. A loss function of your own
    is taken to be a mean over rows. Parameters that the loss does not reach are left out of the
    gradients, so that our optimizers skip them as PyTorch's do. Works under `nnx.jit`.
    """
    stacks = []
    for inputs, targets in batches:
        batch = Batch(Inputs.of(inputs), targets)
        for leaf in jax.tree.leaves(batch):
            if isinstance(leaf, np.ndarray):
                check_integers("a batch", leaf)
        stacks.append(jax.tree.map(lambda array: jnp.asarray(array)[None], batch))
    return over_stacks(model, nnx.Param, loss, stacks, precision, scale)


def forward(model: Any, inputs: Inputs | Packed, precision: Precision | None = None) -> Output:
    """The output that a loss reads."""
    model = autocast(model, precision)
    with full_precision():
        if isinstance(inputs, Packed):
            output = inputs.through(model)
        else:
            output = main_output(model(*inputs.args, **inputs.kwargs))
    return output if precision is None else output.astype(jnp.float32)


def over_stacks(
    model: nnx.Module,
    wrt: nnx.filterlib.Filter,
    loss: spec.Loss | LossFunction,
    stacks: Sequence[Batch],
    precision: Precision | None,
    scale: ArrayLike,
) -> tuple[Scalar, nnx.State]:
    """`accumulate_gradients` over stacks of batches, each of which compiles as one loop."""
    graph, (params, rest) = nnx.graphdef(model), nnx.state(model, wrt, ...)
    paths, variables = zip(*nnx.to_flat_state(params), strict=True)
    reached: set[int] = set()

    def scaled_loss(arrays: list[Array], rest: nnx.State, batch: Batch) -> tuple[Scalar, Any]:
        watched = _noting_gradients(arrays, reached)
        copy = nnx.merge(graph, _state(paths, variables, dict(enumerate(watched))), rest, copy=True)
        output = forward(copy, batch.inputs, precision)
        output = for_loss(output, config_of(model), loss, batch.targets)
        share = losses.summed(loss, output, batch.targets, batch.real)
        if not isinstance(loss, spec.Loss) or loss.reduction == "mean":
            share /= _divisor(loss, stacks, output.ndim).astype(share.dtype)
        return share * jnp.asarray(scale, share.dtype), (share, nnx.state(copy, wrt, ...)[1])

    def add(carry: Any, batch: Batch) -> tuple[Any, Scalar]:
        total, rest = carry
        gradients, (share, rest) = jax.grad(scaled_loss, has_aux=True)(arrays, rest, batch)
        return (
            gradients if total is None else jax.tree.map(jnp.add, total, gradients),
            rest,
        ), share

    arrays = [variable[...] for variable in variables]
    total, shares = None, []
    for stack in stacks:
        if isinstance(stack.inputs, Packed):
            start = total or [jnp.zeros_like(array) for array in arrays]
            (total, rest), share = _scan_real(add, (start, rest), stack)
        elif len(stack.targets) == 1:
            (total, rest), share = add((total, rest), jax.tree.map(lambda array: array[0], stack))
        else:
            start = total or [jnp.zeros_like(array) for array in arrays]
            (total, rest), share = jax.lax.scan(add, (start, rest), stack)
        shares.append(share.sum())
    if total is None or not reached:
        raise ValueError("the loss does not depend on any parameter that is being trained")
    nnx.update(model, rest)
    return sum(shares[1:], shares[0]), _state(
        paths, variables, {i: total[i] for i in sorted(reached)}
    )


def _scan_real(
    add: Callable[[Any, Batch], tuple[Any, Scalar]], carry: Any, stack: Batch
) -> tuple[Any, Float[Array, " batches"]]:
    """`jax.lax.scan` that stops at the first batch without a real row."""
    assert stack.real is not None

    def body(index: Array, both: tuple[Any, Array]) -> tuple[Any, Array]:
        carry, share = add(both[0], jax.tree.map(lambda array: array[index], stack))
        return carry, both[1].at[index].set(share.astype(both[1].dtype))

    return jax.lax.fori_loop(0, stack.real.any(1).sum(), body, (carry, jnp.zeros(len(stack.real))))


def _divisor(loss: spec.Loss | LossFunction, stacks: Sequence[Batch], output_ndim: int) -> Scalar:
    each = jax.vmap(lambda batch: losses.divisor(loss, batch.targets, output_ndim, batch.real))
    return jnp.concatenate([each(stack) for stack in stacks]).sum()


def _state(
    paths: Sequence[Any], variables: Sequence[nnx.Variable], arrays: dict[int, Array]
) -> nnx.State:
    return nnx.from_flat_state([(paths[i], variables[i].replace(a)) for i, a in arrays.items()])


def _noting_gradients(arrays: list[Array], reached: set[int]) -> list[Array]:
    """The arrays, unchanged. Tracing their gradient adds those that get one to `reached`.

    `jax.grad` gives zeros where PyTorch gives None; only a custom rule sees the difference.
    """

    def forward_rule(primals: list[CustomVJPPrimal]) -> tuple[list[Array], None]:
        return [primal.value for primal in primals], None

    def backward_rule(_: None, cotangents: list[Any]) -> tuple[list[Any]]:
        reached.update(i for i, c in enumerate(cotangents) if not isinstance(c, SymbolicZero))
        return (cotangents,)

    identity = jax.custom_vjp(lambda arrays: arrays)
    identity.defvjp(forward_rule, backward_rule, symbolic_zeros=True)
    return identity(arrays)
