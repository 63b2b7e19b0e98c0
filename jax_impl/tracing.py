"""`trace`, for any `nnx.Module`."""

import contextvars
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array
from jax.extend.core import get_opaque_trace_state

from jax_impl.naming import Naming, leaves_by_path, named_variables, walk
from jax_impl.precision import check_integers, full_precision, is_traced
from jax_impl.train.predict import weight_dtype
from spec.arrays import Inputs
from spec.parity import recording
from spec.parity.distance import is_float, resolution
from spec.parity.trace import Call, Recorded, Trace

_RECORDER: contextvars.ContextVar["_Recorder"] = contextvars.ContextVar("recorder")


def trace(model: nnx.Module, /, *inputs: Any, **keywords: Any) -> Trace:
    """Records `model(*inputs, **keywords)` and its backward pass, layer by layer.

    A copy of the model runs in the mode it is in, without `jit`, twice, the second time to measure
    its rounding. NumPy floats are given the model's type. A layer that is called inside a
    transformation such as `scan` or `vmap` counts as part of the layer around it.
    """
    dtype = weight_dtype(model)
    if not callable(model):
        raise TypeError(f"{type(model).__name__} has no __call__ to trace")
    given = recording.arguments(model, inputs, keywords)
    recorder, weights = _Recorder(), _weights(model)
    for _ in recorder.runs():
        with full_precision():
            gradients = _run(model, given, dtype, recorder)
        while gradients:
            path, gradient = gradients.popitem()
            if weight := weights.get(path):
                recorder.receive(weight.recorded, weight.lay_out(np.asarray(gradient)))
    named = {name: weight.recorded for weight in weights.values() for name in weight.names}
    return Trace(tuple(recorder.calls), named)


def _run(
    model: nnx.Module, given: Inputs, dtype: np.dtype, recorder: "_Recorder"
) -> dict[str, Array]:
    """Gives the gradients of the parameters."""
    graph, params, *rest = nnx.split(model, _is_trainable, ...)
    if recorder.nudging:
        leaves, structure = jax.tree.flatten(params)
        for index, leaf in enumerate(leaves):
            leaves[index] = recording.nudged_parameter(index, leaf, resolution(leaf.dtype))
        params = jax.tree.unflatten(structure, leaves)
    arrays = _arrays(given, dtype, recorder.nudging)

    def forward(params: nnx.State, floats: dict[int, Array]) -> list[Array]:
        copy, live = nnx.merge(graph, params, *rest, copy=True), arrays | floats

        def replace(_: str, leaf: Any) -> Any:
            is_random = isinstance(leaf, nnx.Rngs | nnx.RngStream)
            return nnx.clone(leaf) if is_random else live.get(id(leaf), leaf)

        args, kwargs = recording.map_leaves(replace, given)
        recorder.take_over(copy)
        token = _RECORDER.set(recorder)
        try:
            output = copy(*args, **kwargs)
        finally:
            _RECORDER.reset(token)
        return [y for y in recording.results(output, _is_array) if _has_gradient(y)]

    floats = {key: array for key, array in arrays.items() if _is_float(array)}
    results, backward = jax.vjp(forward, params, floats)
    gradients, _ = backward([jnp.asarray(recording.cotangent(y.shape), y.dtype) for y in results])
    return leaves_by_path(gradients)


def _arrays(given: Inputs, dtype: np.dtype, nudge: bool) -> dict[int, Array]:
    """A JAX array for each array among the inputs, by the identity of that."""
    arrays = {}

    def convert(name: str, leaf: Any) -> None:
        if hasattr(leaf, "__array__") and not np.isscalar(leaf) and not _is_key(leaf):
            array = np.asarray(leaf)
            check_integers(name, array)
            if is_float(array) and not isinstance(leaf, Array):
                array = array.astype(dtype)
            arrays[id(leaf)] = jnp.array(recording.nudged(name, array) if nudge else array)

    recording.map_leaves(convert, given)
    return arrays


class _Weight(NamedTuple):
    names: list[str]
    lay_out: Callable[[np.ndarray], np.ndarray]
    recorded: Recorded


def _weights(model: nnx.Module) -> dict[str, _Weight]:
    owners = {id(node): parent for _, node, parent in walk(model)}
    weights = {}
    for path, (variable, naming) in named_variables(model).items():
        if _is_array(value := variable.get_value()):
            names, lay_out = _as_in_torch(naming, variable, owners[id(variable)])
            weights[path] = _Weight(names, lay_out, Recorded(lay_out(np.asarray(value))))
    return weights


def _as_in_torch(
    naming: Naming, variable: nnx.Variable, owner: Any
) -> tuple[list[str], Callable[[np.ndarray], np.ndarray]]:
    """Attention's projections, which keep an axis for the heads, are shown as `Linear` layers."""
    if not isinstance(owner, nnx.LinearGeneral) or owner.batch_axis:
        return list(naming.names), naming.to_torch
    if variable is not owner.kernel:
        return list(naming.names), np.ravel
    names = [name.removesuffix("kernel") + "weight" for name in naming.names]
    return names, lambda kernel: kernel.reshape(math.prod(owner.in_features), -1).T


def _call(paths: tuple[str, ...], module: nnx.Module, keywords: dict[str, Any]) -> Call:
    def is_set(flag: str) -> bool:
        return bool(getattr(module, flag) if keywords.get(flag) is None else keywords[flag])

    settings = recording.eps_of(module)
    if isinstance(module, nnx.Dropout):
        settings["dropout"] = module.rate * (not is_set("deterministic"))
        settings["dropout rate"] = module.rate
    if isinstance(module, nnx.MultiHeadAttention):
        settings["dropout"] = module.dropout_rate * (not is_set("deterministic"))
        settings["dropout rate"] = module.dropout_rate
    if isinstance(module, nnx.BatchNorm):
        settings["batch_statistics"] = not is_set("use_running_average")
        settings["momentum"] = 1 - module.momentum
    return Call(paths, type(module).__name__, settings)


def _is_key(leaf: Any) -> bool:
    return isinstance(leaf, Array) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _is_array(leaf: Any) -> bool:
    return isinstance(leaf, Array | np.ndarray) and not _is_key(leaf)


def _is_float(leaf: Any) -> bool:
    return _is_array(leaf) and jnp.issubdtype(leaf.dtype, jnp.floating)


def _is_trainable(_: object, variable: Any) -> bool:
    return isinstance(variable, nnx.Param) and _is_float(variable.get_value())


def _has_gradient(array: Array) -> bool:
    return is_traced(array) and _is_float(array)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _tap(receive: recording.Receiver, array: Array) -> Array:
    return array


def _show_gradient(receive: recording.Receiver, _: None, gradient: Array) -> tuple[Array]:
    receive(np.asarray(gradient))
    return (gradient,)


_tap.defvjp(lambda _, array: (array, None), _show_gradient)


class _Recorder(recording.Recorder):
    def take_over(self, model: nnx.Module) -> None:
        """Sends the calls of a model's layers here. The model is changed for good."""
        self.level = get_opaque_trace_state()
        self.paths: dict[int, tuple[str, ...]] = {}
        for path, node, _ in list(walk(model)):
            if isinstance(node, nnx.Module) and callable(node):
                if id(node) not in self.paths:
                    object.__setattr__(node, "__class__", _recording(type(node)))
                self.paths[id(node)] = (*self.paths.get(id(node), ()), path)

    def read(self, leaf: Any) -> np.ndarray | None:
        if not _is_array(leaf):
            return None
        return np.asarray(jax.lax.stop_gradient(leaf) if is_traced(leaf) else leaf)

    def tap(self, array: Array, receive: recording.Receiver) -> Array | None:
        return _tap(receive, array) if _has_gradient(array) else None


@functools.cache
def _recording(kind: type) -> type:
    """A subclass whose calls are recorded. Python looks for `__call__` on the class alone."""

    def call(module: nnx.Module, /, *args: Any, **kwargs: Any) -> Any:
        recorder, function = _RECORDER.get(), kind.__call__.__get__(module)
        # Inside a transformation there are no values to read.
        if id(module) not in recorder.paths or get_opaque_trace_state() != recorder.level:
            return function(*args, **kwargs)
        layer = _call(recorder.paths[id(module)], module, kwargs)
        return recorder.record(layer, function, *args, **kwargs)

    return type(kind)(kind.__name__, (kind,), {"__call__": functools.wraps(kind.__call__)(call)})
