"""Between tensors and NumPy arrays, and the names that a module gives its tensors."""

import ml_dtypes
import numpy as np
import torch
from jaxtyping import Shaped
from torch import Tensor, nn

from spec.optimizers import Names


def numpy_dtype(dtype: torch.dtype) -> np.dtype:
    if dtype == torch.bfloat16:
        return np.dtype(ml_dtypes.bfloat16)
    return torch.empty(0, dtype=dtype).numpy().dtype


def to_numpy(tensor: Shaped[Tensor, "*shape"]) -> Shaped[np.ndarray, "*shape"]:
    """A copy that later changes to the tensor do not reach."""
    copy = tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
    if copy.dtype == torch.bfloat16:
        return copy.view(torch.int16).numpy().view(ml_dtypes.bfloat16)
    return copy.numpy()


def from_numpy(array: Shaped[np.ndarray, "*shape"]) -> Shaped[Tensor, "*shape"]:
    """A tensor that may share the array's memory."""
    array = np.require(array, requirements=["C", "W"])
    if array.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def named_tensors(module: nn.Module) -> dict[Names, Shaped[Tensor, "..."]]:
    """Each distinct parameter and buffer of the `state_dict`, under all of its names."""
    state = module.state_dict(keep_vars=True)
    names: dict[Tensor, Names] = {}
    for name, tensor in state.items():
        if not isinstance(tensor, Tensor) or tensor.layout != torch.strided or tensor.is_complex():
            raise ValueError(f"{name!r} cannot be carried over: it is not a dense, real tensor")
        names[tensor] = (*names.get(tensor, ()), name)
    return {its_names: tensor for tensor, its_names in names.items()}


def named_parameters(module: nn.Module) -> dict[Names, nn.Parameter]:
    return {names: t for names, t in named_tensors(module).items() if isinstance(t, nn.Parameter)}
