"""Between tensors and NumPy arrays, and the names that a module gives its tensors."""

import ml_dtypes
import numpy as np
import torch
from jaxtyping import Shaped
from torch import Tensor, nn

from spec.optimizers import Names

_DTYPES = {
    *(torch.float64, torch.float32, torch.float16, torch.bfloat16, torch.bool),
    *(torch.int64, torch.int32, torch.int16, torch.int8),
    *(torch.uint64, torch.uint32, torch.uint16, torch.uint8),
}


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


def check_tensor(label: str, tensor: object) -> None:
    """Refuses what a checkpoint has no place for."""
    if not isinstance(tensor, Tensor):
        reason = f"it is a {type(tensor).__name__}, not a tensor"
    elif tensor.is_meta or nn.parameter.is_lazy(tensor):
        reason = "it has no values yet"
    elif tensor.layout != torch.strided:
        reason = f"its layout is {tensor.layout}"
    elif tensor.dtype not in _DTYPES:
        reason = f"its type is {tensor.dtype}"
    else:
        return
    raise ValueError(f"{label} cannot be carried over: {reason}")


def named_tensors(module: nn.Module) -> dict[Names, Shaped[Tensor, "..."]]:
    """Each distinct parameter and buffer of the `state_dict`, under all of its names."""
    if not isinstance(module, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, not {type(module).__name__}")
    state = module.state_dict(keep_vars=True)
    names: dict[Tensor, Names] = {}
    for name, tensor in state.items():
        check_tensor(repr(name), tensor)
        names[tensor] = (*names.get(tensor, ()), name)
    return {its_names: tensor for tensor, its_names in names.items()}


def named_parameters(module: nn.Module) -> dict[Names, nn.Parameter]:
    return {names: t for names, t in named_tensors(module).items() if isinstance(t, nn.Parameter)}
