"""All of tracing that needs no framework: nested arguments, the cotangent and the second run."""

import abc
import copy
import dataclasses
import functools
import inspect
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import Any

import numpy as np
from jaxtyping import Float

from spec.arrays import Inputs
from spec.initializers import Shape
from spec.parity.distance import distance, is_float, is_mask, resolution
from spec.parity.trace import Call, Recorded

Receiver = Callable[[np.ndarray], None]

_EPS_NAMES = ("eps", "epsilon", "variance_epsilon")
_DRAWS = 65521
_LARGEST_TO_NUDGE = 2**18


class Recorder(abc.ABC):
    """Collects the calls of a model. Each framework says how to read and to tap its arrays.

    The model runs twice. The second time its parameters and inputs are changed in their last digit,
    so every operation rounds anew, and only how far each tensor moves is noted. That shows what
    rounding does to this very model: how it grows with depth, and what it leaves of a gradient that
    cancels to nothing.
    """

    def __init__(self) -> None:
        self.calls: list[Call] = []
        self.nudging = False
        self._expected: Iterator[Call] = iter(())
        self._unfinished: list[int] = []
        self._kept: dict[object, np.ndarray] = {}

    def runs(self) -> Iterator[None]:
        """Run the model once for each item."""
        yield
        self.nudging, self._expected = True, iter(self.calls)
        yield

    @abc.abstractmethod
    def read(self, leaf: Any) -> np.ndarray | None:
        """The values of an array, with no copy made, or None for anything else."""

    @abc.abstractmethod
    def tap(self, array: Any, receive: Receiver) -> Any:
        """The same values, whose gradient will be shown to `receive`. None if they have none."""

    def record(self, call: Call, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Calls `function`, and fills in `call` with what goes in and what comes out."""
        call.parent = self._unfinished[-1] if self._unfinished else None
        self._unfinished.append(len(self.calls))
        if not self.nudging:
            self.calls.append(call)
        elif (first := next(self._expected, call)).paths == call.paths:
            call = first
        try:
            order = _parameter_names(function)
            names = [*order[: len(args)], *map(str, range(len(order), len(args)))]
            given = dict(zip(names, args, strict=True)) | kwargs
            given = {name: given[name] for name in (*order, *given) if name in given}
            tapped = self._watch(call.inputs, given, shares=call.parent is not None)
            output = function(*(tapped[n] for n in names), **{n: tapped[n] for n in kwargs})
            return self._watch(call.outputs, {"": output}, shares=False)[""]
        finally:
            self._unfinished.pop()

    def _watch(self, into: dict[str, Recorded], values: dict[str, Any], shares: bool) -> dict:
        # Attention asks whether `query is key`, so an array that is given twice stays one.
        seen: dict[int, Any] = {}

        def visit(name: str, leaf: Any, replace: bool) -> Any:
            if id(leaf) not in seen and (value := self.read(leaf)) is not None:
                recorded, tapped = self._note(into, name, value), None
                if replace and is_float(value):
                    tapped = self.tap(leaf, functools.partial(self.receive, recorded))
                if tapped is not None and not self.nudging:
                    recorded.gradient = no_gradient(value)
                seen[id(leaf)] = leaf if tapped is None else tapped
            return seen.get(id(leaf), leaf)

        watched = {}
        for name, value in values.items():
            # A layer may add to a list that its caller reads, and must not be handed a copy.
            replace = not shares or not _is_mutable(value)
            visited = map_leaves(functools.partial(visit, replace=replace), value, name)
            watched[name] = visited if replace else value
        return watched

    def _note(self, into: dict[str, Recorded], name: str, value: np.ndarray) -> Recorded:
        if value.dtype.kind == "c":
            value = np.stack([value.real, value.imag], axis=-1)
        if not self.nudging:
            into[name] = Recorded(self._keep(value))
        recorded = into.get(name, Recorded(value))
        recorded.noise = _moved(recorded.value, value) if self.nudging else 0.0
        return recorded

    def receive(self, recorded: Recorded, gradient: np.ndarray) -> None:
        if self.nudging:
            recorded.gradient_noise = _moved(recorded.gradient, gradient)
        else:
            recorded.gradient = self._keep(gradient)

    def _keep(self, array: np.ndarray) -> np.ndarray:
        """One layer's output is the next one's input, and is held once."""
        sample = array.flat[:: 1 + array.size // 16].tobytes()
        key = (array.shape, array.dtype, sample)
        if key not in self._kept or not np.array_equal(self._kept[key], array):
            self._kept[key] = np.array(array)
        return self._kept[key]


def map_leaves(function: Callable[[str, Any], Any], tree: Any, name: str = "") -> Any:
    """A copy of nested tuples, lists, mappings and dataclasses, with each named leaf replaced."""
    children = {
        key: map_leaves(function, child, f"{name}.{key}".removeprefix("."))
        for key, child in _children(tree).items()
    }
    if not children:
        return function(name, tree)
    if isinstance(tree, tuple | list):
        return getattr(tree, "_make", type(tree))(list(children.values()))
    rebuilt = copy.copy(tree)
    for key, child in children.items():
        if isinstance(rebuilt, MutableMapping):
            rebuilt[key] = child
        else:
            object.__setattr__(rebuilt, key, child)
    return rebuilt


def _children(tree: Any) -> Mapping[Any, Any]:
    if isinstance(tree, MutableMapping):
        return tree
    if isinstance(tree, tuple | list):
        return dict(zip(getattr(tree, "_fields", itertools.count()), tree, strict=False))
    # A layer can be a dataclass too, and is no container of results.
    if dataclasses.is_dataclass(tree) and not callable(tree):
        return {field.name: getattr(tree, field.name) for field in dataclasses.fields(tree)}
    return {}


def _is_mutable(tree: Any) -> bool:
    if isinstance(tree, tuple):
        return any(map(_is_mutable, tree))
    return bool(_children(tree))


def _parameter_names(function: Callable[..., Any]) -> list[str]:
    parameters = inspect.signature(function).parameters.values()
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


def arguments(function: Callable[..., Any], args: tuple, kwargs: dict[str, Any]) -> Inputs:
    """What to call a model with. A lone tuple or mapping is spread out, if the model takes that."""
    if len(args) == 1 and isinstance(args[0], tuple | Mapping):
        spread = Inputs.of(args[0])
        try:
            inspect.signature(function).bind(*spread.args, **spread.kwargs, **kwargs)
        except TypeError:
            pass
        else:
            args, kwargs = spread.args, spread.kwargs | kwargs

    def rows(value: Any) -> Any:
        """A tokenizer gives lists of lists unless it is asked for arrays."""
        is_rows = isinstance(value, list) and value and isinstance(value[0], list)
        return np.array(value) if is_rows and isinstance(value[0][0], int | float) else value

    return Inputs(args, kwargs).map(rows)


def eps_of(layer: object) -> dict[str, float]:
    found = (getattr(layer, name, None) for name in _EPS_NAMES)
    return next(({"eps": float(eps)} for eps in found if isinstance(eps, int | float)), {})


def differentiated(outputs: Mapping[str, Any]) -> list[str]:
    """The outputs that get a cotangent: all, but for the features that a head's logits stand on."""
    features = ("last_hidden_state", "pooler_output") if "logits" in outputs else ()
    return [name for name in outputs if name not in features]


def results(output: Any, is_array: Callable[[Any], bool]) -> list[Any]:
    """The arrays of a model's output that get a cotangent."""
    leaves: dict[str, Any] = {}
    map_leaves(leaves.setdefault, output)
    arrays = {name: leaf for name, leaf in leaves.items() if is_array(leaf)}
    return list({id(arrays[name]): arrays[name] for name in differentiated(arrays)}.values())


def cotangent(shape: Shape) -> Float[np.ndarray, "..."]:
    """Fixed values between -2 and 2 that follow their elements through any change of layout.

    Each axis adds a term that depends on its length but not on its place, so a channels-last
    output gets the channels-first cotangent, transposed.
    """
    keys = np.zeros(shape, np.uint64)
    for axis, length in enumerate(shape):
        if length > 1:
            terms = np.random.PCG64(length).random_raw(length) % _DRAWS
            keys += terms.reshape(length, *[1] * (len(shape) - axis - 1))
    values = (np.random.PCG64(0).random_raw(_DRAWS) >> 48).astype(np.float32) / 2**14 - 2
    return np.asarray(values[keys % _DRAWS])


def nudged(name: str, array: np.ndarray) -> np.ndarray:
    """An input changed in its last digit. A mask is left alone, since it is tested for equality."""
    if not is_float(array) or is_mask(name, array):
        return array
    return np.asarray(array * (1 + resolution(array.dtype)), array.dtype)


def nudged_parameter(index: int, parameter: Any, eps: float) -> Any:
    """A parameter changed in its last digit. All one way, the changes would add up.

    A large one is spared the copy: its products round anew anyway, once their inputs have changed.
    """
    if math.prod(parameter.shape) > _LARGEST_TO_NUDGE:
        return parameter
    return parameter * (1 + eps if np.random.PCG64(index).random_raw() % 2 else 1 - eps)


def no_gradient(value: np.ndarray) -> np.ndarray:
    """Zeros that take no memory, which stay if the backward pass never comes this way."""
    return np.broadcast_to(np.zeros((), value.dtype), value.shape)


def _moved(a: np.ndarray | None, b: np.ndarray) -> float:
    if a is None or a.shape != b.shape or not is_float(a):
        return 0.0
    moved = distance(a, b)
    return moved if np.isfinite(moved) else 0.0
