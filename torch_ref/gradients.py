"""The gradient of a loss over several batches, as if they were one."""

from collections.abc import Sequence
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn

import spec
from spec.arrays import Inputs, main_output
from spec.models.base import config_of
from spec.recipe import Precision
from spec.training.prediction import for_loss
from torch_ref import losses
from torch_ref.losses import LossFunction, Output, Target


def accumulate_gradients(
    model: nn.Module,
    loss: spec.Loss | LossFunction,
    batches: Sequence[tuple[Any, Target]],
    *,
    precision: Precision | None = None,
    scale: float = 1.0,
) -> Float[Tensor, ""]:
    """Adds to each `.grad` the gradient of `scale` times the loss on all the batches' rows.

    Each batch is `(inputs, targets)`, and they may differ in size. A loss function of your own
    is taken to be a mean over rows.

    Returns:
        The loss, without the scale.
    """
    parts: list[Tensor] = []
    whole = 0.0
    for inputs, target in batches:
        output = forward(model, Inputs.of(inputs), precision)
        output = for_loss(output, config_of(model), loss, target)
        if len(batches) == 1:
            part = (losses.build_loss(loss) if isinstance(loss, spec.Loss) else loss)(
                output, target
            )
        else:
            part = losses.summed(loss, output, target)
            if not isinstance(loss, spec.Loss) or loss.reduction == "mean":
                whole = whole or sum(losses.divisor(loss, t, output.ndim) for _, t in batches)
                part = part / whole
        (part if scale == 1 else part * scale).backward()
        parts.append(part.detach())
    return sum(parts[1:], parts[0])


def forward(model: nn.Module, inputs: Inputs, precision: Precision | None = None) -> Output:
    """The output that a loss reads."""
    if precision is None:
        return main_output(model(*inputs.args, **inputs.kwargs))
    with torch.autocast(next(model.parameters()).device.type, getattr(torch, precision)):
        return forward(model, inputs).float()
