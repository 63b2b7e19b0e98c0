"""`trace`, for any `torch.nn.Module`."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from spec.arrays import Inputs
from spec.parity import recording
from spec.parity.distance import is_float
from spec.parity.trace import Call, Recorded, Trace
from torch_ref.tensors import from_numpy, named_tensors, to_numpy

_DROPOUTS = nn.Dropout | nn.Dropout1d | nn.Dropout2d | nn.Dropout3d
_BATCH_NORMS = nn.BatchNorm1d | nn.BatchNorm2d | nn.BatchNorm3d


def trace(model: nn.Module, /, *inputs: Any, **keywords: Any) -> Trace:
    """Records `model(*inputs, **keywords)` and its backward pass, layer by layer.

    The model runs in the mode it is in, twice, the second time to measure its rounding. Its
    weights, gradients and buffers and the random state are left as they were. NumPy inputs become
    tensors, with floats in the model's type.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    given = recording.arguments(model.forward, inputs, keywords)
    weights: dict[str, Recorded] = {}
    for names, tensor in named_tensors(model).items():
        weights |= dict.fromkeys(names, Recorded(to_numpy(tensor)))
    recorder = _Recorder()
    for _ in recorder.runs():
        with torch.inference_mode(False), torch.enable_grad(), torch.random.fork_rng(), _eager():
            _run(model, given, weights, recorder)
    return Trace(tuple(recorder.calls), weights)


def _eager() -> contextlib.AbstractContextManager:
    """Sets `torch.compile` aside. If it was never used, that would only cost a slow import."""
    used = "torch._dynamo" in sys.modules
    return torch.compiler.set_stance("force_eager") if used else contextlib.nullcontext()


def _run(
    model: nn.Module, given: Inputs, weights: dict[str, Recorded], recorder: "_Recorder"
) -> None:
    live = {name: buffer.detach().clone() for name, buffer in model.named_buffers()}
    leaves = []
    for index, (name, p) in enumerate(model.named_parameters()):
        recorded = weights.get(name) or Recorded(to_numpy(p))
        live[name] = from_numpy(recorded.value).to(p.device)
        if p.is_floating_point():
            if recorder.nudging:
                live[name] = recording.nudged_parameter(index, live[name], torch.finfo(p.dtype).eps)
            else:
                recorded.gradient = recording.no_gradient(recorded.value)
            leaves.append(live[name].requires_grad_())
            live[name].register_post_accumulate_grad_hook(
                functools.partial(recorder.take, recorded)
            )
    constant = {leaf.data_ptr() for leaf in leaves}
    args, kwargs = _tensors(given, leaves, recorder.nudging)

    @functools.wraps(model.forward)
    def forward(*args: Any, **kwargs: Any) -> Any:
        return torch.func.functional_call(model, live, args, kwargs)

    def save(tensor: Tensor) -> Tensor:
        """Taps share memory with their tensors, so a later change in place must not reach this."""
        is_weight = tensor.layout == torch.strided and tensor.data_ptr() in constant
        return tensor.detach() if is_weight else tensor.detach().clone()

    with _recording(model, recorder), torch.autograd.graph.saved_tensors_hooks(save, lambda t: t):
        output = recorder.record(_call(("",), model), forward, *args, **kwargs)
    results = [y for y in recording.results(output, torch.is_tensor) if _has_gradient(y)]
    cotangents = [from_numpy(recording.cotangent(tuple(y.shape))).to(y) for y in results]
    if results and leaves:
        torch.autograd.backward(results, cotangents, inputs=leaves)


def _tensors(given: Inputs, leaves: list[Tensor], nudge: bool) -> Inputs:
    """Copies of the inputs, where the parameters in `leaves` are. Adds the floats to `leaves`."""
    like = leaves[0] if leaves else torch.empty(0)
    copies: dict[int, Tensor] = {}

    def convert(name: str, leaf: Any) -> Any:
        if id(leaf) not in copies and hasattr(leaf, "__array__") and not np.isscalar(leaf):
            if not torch.is_tensor(tensor := leaf):
                array = np.asarray(leaf)
                tensor = from_numpy(array).to(like.device, like.dtype if is_float(array) else None)
            array = to_numpy(tensor)
            copy = from_numpy(recording.nudged(name, array) if nudge else array).to(tensor.device)
            if copy.is_floating_point():
                leaves.append(copy.requires_grad_())
            copies[id(leaf)] = copy.clone()  # a leaf cannot be changed in place
        return copies.get(id(leaf), leaf)

    return recording.map_leaves(convert, given)


@contextlib.contextmanager
def _recording(model: nn.Module, recorder: "_Recorder") -> Iterator[None]:
    """Sends each layer's `forward` through the recorder, then puts every attribute back."""
    paths: dict[nn.Module, tuple[str, ...]] = {}
    for path, module in model.named_modules(remove_duplicate=False):
        paths[module] = (*paths.get(module, ()), path)
    attributes = {module: dict(vars(module)) for module in paths}

    def recorded(module: nn.Module, forward: Callable[..., Any]) -> Callable[..., Any]:
        return functools.wraps(forward)(
            lambda *a, **k: recorder.record(_call(paths[module], module), forward, *a, **k)
        )

    try:
        for module in paths.keys() - {model}:
            vars(module)["forward"] = recorded(module, module.forward)
        yield
    finally:
        for module, own in attributes.items():
            vars(module).clear()
            vars(module).update(own)


def _call(paths: tuple[str, ...], module: nn.Module) -> Call:
    settings = recording.eps_of(module)
    if isinstance(module, _DROPOUTS):
        settings["dropout"] = module.p * module.training
        settings["dropout rate"] = module.p
    if isinstance(module, nn.MultiheadAttention):
        settings["dropout"] = module.dropout * module.training
        settings["dropout rate"] = module.dropout
    if isinstance(module, _BATCH_NORMS):
        settings["batch_statistics"] = module.training or module.running_mean is None
        if module.running_mean is not None and module.momentum is not None:
            settings["momentum"] = module.momentum
    return Call(paths, type(module).__name__, settings)


def _view(tensor: Tensor) -> np.ndarray:
    return to_numpy(tensor) if tensor.dtype == torch.bfloat16 else tensor.numpy(force=True)


def _has_gradient(tensor: Tensor) -> bool:
    return tensor.requires_grad and tensor.is_floating_point()


class _Tap(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, tensor: Tensor, receive: recording.Receiver) -> Tensor:
        context.receive = receive
        return tensor.detach()  # the same memory, yet not a view, so it may be changed in place

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        context.receive(_view(gradients[0]))
        return gradients[0], None


class _Recorder(recording.Recorder):
    def __init__(self) -> None:
        super().__init__()
        self._taps: list[tuple[Tensor, Tensor, object]] = []

    def read(self, leaf: Any) -> np.ndarray | None:
        is_dense = torch.is_tensor(leaf) and leaf.layout == torch.strided
        return _view(leaf) if is_dense else None

    def tap(self, array: Tensor, receive: recording.Receiver) -> Tensor | None:
        if not (_has_gradient(array) and torch.is_grad_enabled()):
            return None
        tapped = _Tap.apply(array, receive)
        self._taps.append((array, tapped, tapped.grad_fn))
        return tapped

    def take(self, recorded: Recorded, parameter: Tensor) -> None:
        """Frees each gradient as soon as it is whole. An embedding's may be sparse."""
        if parameter.grad is not None:
            self.receive(recorded, _view(parameter.grad.to_dense()))
        parameter.grad = None

    def record(self, call: Call, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        start = len(self._taps)
        output = super().record(call, function, *args, **kwargs)
        for original, tapped, node in self._taps[start:]:
            if tapped.grad_fn is not node:
                # Changed in place. The caller's tensor has the new values, and needs their history.
                original.copy_(tapped)
        del self._taps[start:]
        return output
