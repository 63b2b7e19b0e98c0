"""The caller's arrays: one form for a model's inputs, and checks that name the row at fault."""

import numbers
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Int, Shaped
from numpy.typing import DTypeLike

Rows = Shaped[np.ndarray, "rows ..."]


class Inputs(NamedTuple):
    """The arrays that a model is called with: `model(*args, **kwargs)`."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @classmethod
    def of(cls, inputs: Any) -> "Inputs":
        """From one array, or a tuple or mapping of arrays."""
        if isinstance(inputs, Inputs):
            return inputs
        if isinstance(inputs, Mapping):
            return cls((), {name: array for name, array in inputs.items() if array is not None})
        return cls(tuple(inputs) if isinstance(inputs, tuple) else (inputs,), {})

    def named(self, label: str = "inputs") -> dict[str, Any]:
        """The arrays, under the names that a message calls them by."""
        if len(self.args) == 1 and not self.kwargs:
            return {label: self.args[0]}
        arrays = [*enumerate(self.args), *self.kwargs.items()]
        return {f"{label}[{key!r}]": array for key, array in arrays if array is not None}

    def map(self, function: Callable[[Any], Any]) -> "Inputs":
        return Inputs(
            tuple(None if array is None else function(array) for array in self.args),
            {name: function(array) for name, array in self.kwargs.items()},
        )

    def probe(self) -> "Inputs":
        """Rows that show an output's shape: two, because a model may squeeze a lone one away."""
        return self.map(lambda array: array[[0, 0]])

    def bind(self, *names: str, required: int = 1) -> dict[str, Any]:
        """The arrays by name, for a model called with `names`, of which the first are required."""
        bound = dict(zip(names, self.args, strict=False)) | self.kwargs
        given = {name: array for name, array in bound.items() if array is not None}
        complete = set(names[:required]) <= set(given) <= set(names)
        if not complete or len(bound) != len(self.args) + len(self.kwargs):
            raise ValueError(
                f"the model takes {', '.join(names)} (the first {required} required), "
                f"but was given {', '.join(self.named()) or 'nothing'}"
            )
        return given

    @property
    def rows(self) -> int:
        return len(
            next(array for array in (*self.args, *self.kwargs.values()) if array is not None)
        )


def as_numbers(name: str, values: Any, dtype: DTypeLike) -> Rows:
    """`values` as an array with a row axis and its floats in `dtype`, copied only if need be."""
    if hasattr(values, "toarray"):
        raise ValueError(f"{name} is a sparse matrix; make it dense with toarray()")
    if hasattr(values, "detach"):  # a PyTorch tensor, in a graph or on a GPU
        values = values.detach().cpu()
        values = values.float() if str(values.dtype) == "torch.bfloat16" else values
    if np.ma.isMaskedArray(values):
        refuse(name, values.data, np.ma.getmaskarray(values), "it is masked; fill or drop it")
    try:
        array = given = np.asarray(values)
        if array.dtype == object:  # a DataFrame whose columns differ in type
            array = np.array(array.tolist())
    except ValueError as error:
        raise ValueError(f"the rows of {name} differ in length; pad them to one") from error
    if array.dtype.kind not in "biuf" and array.dtype.name != "bfloat16":
        raise ValueError(f"{name} must hold numbers, {_first_other(given)}")
    if array.ndim == 0:
        raise ValueError(
            f"{name} is a single number, not an array of rows "
            "(a tuple is read as several inputs, a list as one array)"
        )
    if array.dtype.kind in "biu":
        # JAX would read the bytes of a big-endian array, such as an IDX file's, as they lie.
        return array.astype(array.dtype.newbyteorder("="), copy=False)
    with np.errstate(over="ignore"):  # the infinity is reported later, with its row
        return array.astype(dtype, copy=False)


def _first_other(array: np.ndarray) -> str:
    for position, value in np.ndenumerate(np.atleast_1d(array)):
        if not isinstance(value, numbers.Real | np.bool_):
            return f"but row {position[0]} holds the {type(value).__name__} {str(value)!r}"
    return f"not {array.dtype}"


def check_lengths(arrays: Mapping[str, Rows]) -> None:
    """Refuses arrays that differ in their number of rows."""
    if len({len(array) for array in arrays.values()}) != 1:
        lengths = ", ".join(f"{name} has {len(array)}" for name, array in arrays.items())
        raise ValueError(f"the arrays must have the same number of rows, but {lengths}")


def refuse(name: str, array: Rows, bad: Bool[np.ndarray, "rows ..."], rule: str) -> None:
    """Raises if `bad` marks any element, naming the first one's row and the `rule` it breaks."""
    if bad.any():
        first = np.unravel_index(bad.argmax(), bad.shape)
        where = f" at row {first[0]}" if first else ""
        raise ValueError(f"{name} holds {array[first]}{where}, but {rule}")


def check_finite(name: str, array: Rows) -> None:
    """Refuses NaN and infinity."""
    if array.dtype.kind in "biu" or not array.size:
        return
    # Either spreads to the sum, which `einsum` takes in a fraction of the time of `isfinite`.
    if array.dtype.kind != "f" or not np.isfinite(np.einsum(array, range(array.ndim), [])):
        refuse(name, array, ~np.isfinite(array), f"every value must be finite in {array.dtype}")


def check_indices(name: str, indices: Int[np.ndarray, "rows ..."], size: int) -> None:
    """Refuses anything but integers from 0 to `size - 1`."""
    if indices.dtype.kind not in "iu":
        raise ValueError(f"{name} must hold integers, not {indices.dtype}")
    refuse(name, indices, (indices < 0) | (indices >= size), f"ids run from 0 to {size - 1}")


def main_output(output: Any) -> Any:
    """What a loss and `predict` read of a model's output: its logits, else its hidden states."""
    if hasattr(output, "shape"):
        return output
    for field in ("logits", "last_hidden_state"):
        found = output.get(field) if isinstance(output, Mapping) else getattr(output, field, None)
        if found is not None:
            return found
    raise TypeError(
        "the model must return an array, or an object or dict with `logits`, "
        f"not this {type(output).__name__}"
    )
