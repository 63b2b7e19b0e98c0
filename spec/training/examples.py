"""Inputs with their targets, checked against a model and a loss before any training."""

import hashlib
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from spec.arrays import Inputs, Rows, as_numbers, check_finite, check_lengths
from spec.losses import ClassLoss
from spec.models.base import read_inputs

if TYPE_CHECKING:
    from spec.training.engine import Engine


class Examples(NamedTuple):
    inputs: Inputs
    targets: Rows

    @property
    def rows(self) -> int:
        return len(self.targets)

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.named().values())

    def named(self) -> dict[str, Rows]:
        return self.inputs.named() | {"targets": self.targets}

    def take(self, rows: slice | np.ndarray) -> "Examples":
        return Examples(self.inputs.map(lambda array: array[rows]), self.targets[rows])

    def fingerprint(self) -> str:
        """A digest of the values, which is the same whatever integer type they came in."""
        digest = hashlib.sha256()
        for name, array in sorted(self.named().items()):
            digest.update(f"{name}{array.shape}".encode())
            dtype = np.int64 if array.dtype.kind in "biu" else array.dtype
            for part in np.array_split(array, 1 + array.size // 2**22):
                digest.update(np.ascontiguousarray(part, dtype).view(np.uint8).data)
        return digest.hexdigest()


def read_examples(data: Any, engine: "Engine", label: str) -> Examples:
    """Checks a caller's `(inputs, targets)`, which messages call `label`."""
    if not isinstance(data, tuple | list) or len(data) != 2:
        raise TypeError(
            f"{label} must be a pair (inputs, targets), a `datasets` set or a DataLoader, "
            f"not {type(data).__name__}"
        )
    inputs = read_inputs(data[0], engine.config, engine.dtype, f"{label} inputs")
    name = f"{label} targets"
    targets = as_numbers(name, data[1], engine.dtype)
    arrays = inputs.named(f"{label} inputs") | {name: targets}
    check_lengths(arrays)
    if not len(targets):
        raise ValueError(f"{label} is empty: it has no rows")
    check_finite(name, targets)
    examples = Examples(inputs, targets)
    if engine.loss is not None:
        output = (examples.rows, *engine.row_shape(inputs))
        if isinstance(engine.loss, ClassLoss) and len(output) < 2:  # it would compare the rows
            raise ValueError(
                f"{type(engine.loss).__name__} needs a score for each class, but the model gives "
                "one number a row; for two classes and one output, use BCEWithLogits"
            )
        engine.loss.check_shapes(name, output, targets.shape)
        engine.loss.check_values(name, output, targets)
    for name, array in arrays.items():
        engine.check(name, array)
    return examples
