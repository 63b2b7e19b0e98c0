"""The real `torch.optim` classes, and gradient clipping."""

import torch
from torch import nn

import spec
from spec.recipe import Clip
from torch_ref.tensors import named_parameters


def build_optimizer(optimizer: spec.Optimizer, module: nn.Module) -> torch.optim.Optimizer:
    """The `torch.optim` class of the same name, over the parameters that are not frozen."""
    parameters = named_parameters(module)
    groups: dict[spec.Optimizer, list[nn.Parameter]] = {}
    for (names, parameter), own in zip(
        parameters.items(), optimizer.assign(list(parameters)), strict=True
    ):
        if own is not None and parameter.requires_grad:
            own.check_parameter(names[0], tuple(parameter.shape))
            groups.setdefault(own, []).append(parameter)
    if not groups:
        raise ValueError("there is nothing to train: every parameter is frozen")
    return getattr(torch.optim, type(optimizer).__name__)(
        [{"params": members, **own.settings} for own, members in groups.items()],
        **optimizer.settings,
    )


def clip_gradients(clip: Clip, optimizer: torch.optim.Optimizer) -> None:
    """Clips, in place and as one, the gradients of all the optimizer's groups."""
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    if isinstance(clip, spec.ClipNorm):
        nn.utils.clip_grad_norm_(parameters, clip.max_norm)
    else:
        nn.utils.clip_grad_value_(parameters, clip.clip_value)
