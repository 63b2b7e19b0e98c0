"""Losses with PyTorch's values, reductions and refusals."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int, Shaped

import spec
from jax_impl.precision import is_traced
from spec.losses import ClassLoss, class_axis

Output = Float[Array, "*output"]
Target = Shaped[Array, "*target"]
Scalar = Float[Array, ""]
LossFunction = Callable[[Output, Target], Float[Array, "..."]]


def build_loss(loss: spec.Loss) -> LossFunction:
    """`loss(output, target)`. A target that would broadcast is refused.

    So is a label out of range, or under `jit`, where it cannot be seen, it gives NaN.
    """
    if not isinstance(loss, spec.Loss):
        raise TypeError(f"build_loss takes a description such as spec.MSE(), not {loss!r}")
    return functools.partial(_reduced, loss)


def _reduced(loss: spec.Loss, output: Output, target: Target) -> Float[Array, "..."]:
    output = jnp.asarray(output)
    if not is_traced(target) and isinstance(loss, ClassLoss):
        loss.check_shapes("target", output.shape, np.shape(target))
        loss.check_values("target", output.shape, np.asarray(target))
    target = jnp.asarray(target)
    values = _elementwise(loss, output, target)
    if loss.reduction == "none":
        return values
    if loss.reduction == "sum":
        return values.sum()
    return values.sum() / divisor(loss, target, output.ndim).astype(values.dtype)


def summed(
    loss: spec.Loss | LossFunction,
    output: Output,
    target: Target,
    real: Bool[Array, " rows"] | None = None,
) -> Scalar:
    """The loss before the mean's division, over the `real` rows."""
    if isinstance(loss, spec.Loss):
        return _sum_rows(_elementwise(loss, output, target), real)
    value = loss(output, target)
    if jnp.shape(value) != ():
        raise ValueError(f"the loss must be one number, but has shape {value.shape}")
    return value * len(target)


def divisor(
    loss: spec.Loss | LossFunction,
    target: Target,
    output_ndim: int,
    real: Bool[Array, " rows"] | None = None,
) -> Scalar:
    """What the mean divides by. A function of the caller's own is a mean over rows."""
    if not isinstance(loss, spec.Loss):
        weights = jnp.ones(len(target))
    elif not isinstance(loss, ClassLoss):
        weights = jnp.ones(target.shape)
    elif target.ndim == output_ndim:
        weights = jnp.ones(np.delete(target.shape, class_axis(output_ndim)))
    else:
        labels = target.astype(int)
        weights = jnp.ones(()) if loss.weight is None else jnp.array(loss.weight)[labels]
        weights = jnp.where(labels == loss.ignore_index, 0, weights)
    return _sum_rows(weights, real)


def _sum_rows(values: Float[Array, "rows ..."], real: Bool[Array, " rows"] | None) -> Scalar:
    if real is None:
        return values.sum()
    return values.sum(where=jnp.expand_dims(real, range(1, values.ndim)))


def _elementwise(loss: spec.Loss, output: Output, target: Target) -> Float[Array, "..."]:
    loss.check_shapes("target", output.shape, target.shape)
    if output.dtype != jnp.float64:
        output = output.astype(jnp.float32)
    if target.shape == output.shape:
        target = target.astype(output.dtype)
    match loss:
        case spec.MSE():
            return jnp.square(output - target)
        case spec.Hinge():
            return jax.nn.relu(loss.margin - target * output)
        case spec.BCEWithLogits():
            positive = target * jax.nn.log_sigmoid(output)
            if loss.pos_weight is not None:
                positive *= jnp.broadcast_to(jnp.array(loss.pos_weight, output.dtype), output.shape)
            return -positive - (1 - target) * jax.nn.log_sigmoid(-output)
        case ClassLoss():
            return _over_classes(loss, output, target)
    raise TypeError(f"{loss!r} is not a loss that can be built")


def _over_classes(loss: ClassLoss, output: Output, target: Target) -> Float[Array, "..."]:
    axis = class_axis(output.ndim)
    smoothing = 0.0
    if isinstance(loss, spec.CrossEntropy):
        output, smoothing = jax.nn.log_softmax(output, axis), loss.label_smoothing
    costs = -output
    if loss.weight is not None:
        costs *= jax.lax.broadcast_in_dim(jnp.array(loss.weight, costs.dtype), costs.shape, (axis,))

    def smoothed(values: Float[Array, "..."]) -> Float[Array, "..."]:
        return (1 - smoothing) * values + smoothing * costs.mean(axis) if smoothing else values

    if target.shape == output.shape:
        return smoothed((target * costs).sum(axis))
    if not jnp.issubdtype(target.dtype, jnp.integer):
        raise ValueError(f"target must hold integer labels, not {target.dtype}")
    labels = target.astype(int)
    return jnp.where(
        labels == loss.ignore_index, 0, smoothed(_pick(costs, labels, axis, loss.ignore_index))
    )


def _pick(
    costs: Output, labels: Int[Array, "*target"], axis: int, ignore_index: int
) -> Float[Array, "*target"]:
    """Each label's cost. A label out of range makes both it and its gradient NaN."""
    # Unlike indexing, a comparison cannot wrap, and its gradient needs no scatter.
    labels = jnp.expand_dims(labels, axis)
    chosen = labels == jax.lax.broadcasted_iota(labels.dtype, costs.shape, axis)
    unknown = ((labels < 0) | (labels >= costs.shape[axis])) & (labels != ignore_index)
    return (costs * jnp.where(unknown, jnp.nan, 1).astype(costs.dtype)).sum(
        axis, where=chosen | unknown
    )
