"""Losses, by `torch.nn.functional`."""

import functools
from collections.abc import Callable

import torch
from jaxtyping import Float, Shaped
from torch import Tensor
from torch.nn import functional

import spec

Output = Float[Tensor, "*output"]
Target = Shaped[Tensor, "*target"]
LossFunction = Callable[[Output, Target], Float[Tensor, "..."]]


def build_loss(loss: spec.Loss) -> LossFunction:
    """`loss(output, target)`. A target that would broadcast is refused."""
    return functools.partial(reduced, loss, loss.reduction)


def reduced(
    loss: spec.Loss, reduction: str, output: Output, target: Target
) -> Float[Tensor, "..."]:
    loss.check_shapes("target", tuple(output.shape), tuple(target.shape))
    output = output.to(torch.promote_types(output.dtype, torch.float32))
    labels = target.shape != output.shape and not target.is_floating_point()
    target = target.long() if labels else target.to(output.dtype)
    match loss:
        case spec.MSE():
            return functional.mse_loss(output, target, reduction=reduction)
        case spec.Hinge():
            values = functional.relu(loss.margin - target * output)
            return values if reduction == "none" else getattr(values, reduction)()
        case spec.BCEWithLogits():
            return functional.binary_cross_entropy_with_logits(
                output, target, pos_weight=_tensor(loss.pos_weight, output), reduction=reduction
            )
        case spec.NLL():
            weight = _tensor(loss.weight, output)
            return functional.nll_loss(
                output, target, weight, ignore_index=loss.ignore_index, reduction=reduction
            )
        case spec.CrossEntropy():
            return functional.cross_entropy(
                output,
                target,
                _tensor(loss.weight, output),
                ignore_index=loss.ignore_index,
                reduction=reduction,
                label_smoothing=loss.label_smoothing,
            )
    raise TypeError(f"{loss!r} is not a loss that can be built")


def summed(loss: spec.Loss | LossFunction, output: Output, target: Target) -> Float[Tensor, ""]:
    """The loss before the mean's division."""
    if isinstance(loss, spec.Loss):
        return reduced(loss, "sum", output, target)
    return loss(output, target) * len(target)


def divisor(loss: spec.Loss | LossFunction, target: Target, output_ndim: int) -> float:
    """What the mean divides by. A function of the caller's own is a mean over rows."""
    if not isinstance(loss, spec.Loss):
        return len(target)
    if not isinstance(loss, spec.NLL | spec.CrossEntropy):
        return target.numel()
    if target.ndim == output_ndim:
        return target.numel() / target.shape[1]
    labels = target[target.long() != loss.ignore_index].long()
    if loss.weight is None:
        return len(labels)
    return torch.tensor(loss.weight, dtype=torch.float64)[labels.cpu()].sum().item()


def _tensor(values: float | tuple[float, ...] | None, like: Output) -> Float[Tensor, "..."] | None:
    return None if values is None else like.new_tensor(values)
