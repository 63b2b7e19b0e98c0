"""The record of one forward and backward pass through a model, and its file."""

import dataclasses
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np

from spec import storage

if TYPE_CHECKING:
    from spec.parity.picture import Picture

Role = Literal["input", "output"]


@dataclasses.dataclass(eq=False)
class Recorded:
    """One tensor of a trace.

    Attributes:
        gradient: None where there can be none, as for integers and buffers.
        noise, gradient_noise: How far each moved, as a root mean square, when the model ran again
            with its parameters and inputs changed in their last digit.
    """

    value: np.ndarray
    gradient: np.ndarray | None = None
    noise: float = 0.0
    gradient_noise: float = 0.0


@dataclasses.dataclass(eq=False)
class Call:
    """One call of a layer.

    Attributes:
        paths: The layer's dotted names. A shared layer has several, and the model's own is "".
        kind: The name of its class.
        settings: Its `eps`, its `dropout rate`, the same as `dropout` while that is on, whether
            it normalizes by `batch_statistics`, and PyTorch's `momentum`, where it has them.
        parent: The index of the call that made this one.
        inputs: By argument name. Their gradients are those that flow through this call.
        outputs: By their place in the result, such as "0" or "logits". A lone array is "".
    """

    paths: tuple[str, ...]
    kind: str
    settings: dict[str, float]
    parent: int | None = None
    inputs: dict[str, Recorded] = dataclasses.field(default_factory=dict)
    outputs: dict[str, Recorded] = dataclasses.field(default_factory=dict)

    @property
    def path(self) -> str:
        return self.paths[0]

    def tensors(self, role: Role) -> dict[str, Recorded]:
        return self.inputs if role == "input" else self.outputs

    def __repr__(self) -> str:
        return f"Call({self.path!r}, {self.kind})"


@dataclasses.dataclass(frozen=True, eq=False)
class Trace:
    """What `trace` returns.

    Attributes:
        calls: Every call of a layer, in the order they began. The first is the model's.
        weights: Parameters and buffers in PyTorch's names and layouts. Tied names share one.
    """

    calls: tuple[Call, ...]
    weights: dict[str, Recorded]

    def __repr__(self) -> str:
        return f"Trace({self.calls[0].kind}, {len(self.calls)} calls, {len(self.weights)} weights)"

    def picture(self) -> "Picture":
        """The nested layers with their shapes and parameter counts."""
        from spec.parity.picture import Picture

        return Picture.of(self)

    def moments(self) -> Iterator[tuple[Call, Role]]:
        """Each call's start, with its inputs, and end, with its outputs, in the order of time."""
        unfinished: list[int] = []
        for index, call in enumerate(self.calls):
            while unfinished and unfinished[-1] != call.parent:
                yield self.calls[unfinished.pop()], "output"
            unfinished.append(index)
            yield call, "input"
        for index in reversed(unfinished):
            yield self.calls[index], "output"

    def enclosing(self, call: Call) -> Iterator[Call]:
        """The call, then those around it, from the inside out."""
        yield call
        while call.parent is not None:
            call = self.calls[call.parent]
            yield call

    def save(self, path: storage.PathLike) -> None:
        """Writes one safetensors file, atomically."""
        tensors: storage.Tensors = {}
        numbers: dict[Recorded, int] = {}

        def numbered(table: dict[str, Recorded]) -> dict[str, int]:
            return {name: numbers.setdefault(r, len(numbers)) for name, r in table.items()}

        calls = [
            vars(call) | {"inputs": numbered(call.inputs), "outputs": numbered(call.outputs)}
            for call in self.calls
        ]
        fields: dict[str, Any] = {"calls": calls, "weights": numbered(self.weights)}
        fields["noise"] = [(recorded.noise, recorded.gradient_noise) for recorded in numbers]
        for recorded, number in numbers.items():
            tensors[f"value/{number}"] = recorded.value
            if recorded.gradient is not None:
                tensors[f"gradient/{number}"] = recorded.gradient
        storage.write(path, "trace", fields, tensors)

    @classmethod
    def load(cls, path: storage.PathLike) -> Self:
        with storage.reading(path, "trace") as (fields, tensors):
            recorded = {
                n: Recorded(tensors[f"value/{n}"], tensors.get(f"gradient/{n}"), *map(float, noise))
                for n, noise in enumerate(fields["noise"])
            }

            def found(table: dict[str, int]) -> dict[str, Recorded]:
                return {name: recorded[number] for name, number in dict(table).items()}

            calls = tuple(
                Call(
                    tuple(call["paths"]),
                    call["kind"],
                    dict(call["settings"]),
                    call["parent"],
                    found(call["inputs"]),
                    found(call["outputs"]),
                )
                for call in fields["calls"]
            )
            if not calls or any(
                not call.paths or call.parent not in (range(index) or [None])
                for index, call in enumerate(calls)
            ):
                raise ValueError("its calls do not nest")
            return cls(calls, found(fields["weights"]))


def within(name: str, path: str) -> bool:
    """Whether a dotted name lies inside the layer at `path`."""
    return path == "" or name.startswith(f"{path}.")
