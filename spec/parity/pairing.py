"""Which layer and which weight of one trace stands for which of the other."""

import collections
import dataclasses
from collections.abc import Mapping

import numpy as np

from spec.parity.trace import Call, Recorded, Trace, within
from spec.renaming import rename

_PROJECTIONS = ("query", "key", "value")


@dataclasses.dataclass(frozen=True)
class Pairing:
    """Two traces, with the candidate's partner for each call and each weight of the reference."""

    reference: Trace
    candidate: Trace
    calls: dict[Call, Call]
    weights: dict[str, tuple[Recorded, Recorded]]

    @classmethod
    def of(cls, reference: Trace, candidate: Trace, names: Mapping[str, str]) -> "Pairing":
        """`names` maps the reference's names to the candidate's, and the reference's are kept."""
        candidate = _renamed(candidate, _inverse(reference, names))
        reference, candidate = _unpacked(reference, candidate), _unpacked(candidate, reference)
        theirs = _by_path(candidate)
        calls: dict[Call, Call] = {}
        for path, own in _by_path(reference).items():
            # Which call is which is anyone's guess if one side makes more of them.
            if len(own) == len(theirs.get(path, ())):
                calls |= dict(zip(own, theirs[path], strict=True))
        weights = {
            name: (weight, candidate.weights[name])
            for name, weight in reference.weights.items()
            if name in candidate.weights
        }
        return cls(reference, candidate, calls, weights)

    def around(self, call: Call) -> Call:
        """The closest call around this one that has a partner. For the model, itself."""
        outer = list(self.reference.enclosing(call))[1:]
        return next((other for other in outer if other in self.calls), call)

    def owners(self) -> dict[str, Call]:
        """For each reference weight, the first call of the closest layer with a partner."""
        first: dict[str, Call] = {}
        for call in filter(self.calls.__contains__, self.reference.calls):
            first = dict.fromkeys(call.paths, call) | first
        owners = {}
        for name in self.reference.weights:
            path = name.rpartition(".")[0]
            while path not in first:
                path = path.rpartition(".")[0]
            owners[name] = first[path]
        return owners

    def unpaired(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """The layers and parameters that only the reference has, and only the candidate."""
        paired = {*self.calls, *self.calls.values()}
        paired_weights = {weight for pair in self.weights.values() for weight in pair}

        def alone(trace: Trace) -> tuple[str, ...]:
            layers = dict.fromkeys(call.path for call in trace.calls if call not in paired)
            weights = [
                name
                for name, weight in trace.weights.items()
                if weight.gradient is not None
                and weight not in paired_weights
                and not any(within(name, path) for path in layers)
            ]
            return (*layers, *weights)

        return alone(self.reference), alone(self.candidate)

    def suggested_names(self) -> dict[str, str]:
        """A rename map for the layers whose weights are found, once, under another name."""
        theirs = collections.defaultdict(list)
        for name, weight in self.candidate.weights.items():
            theirs[_fingerprint(weight.value)].append(name.rpartition(".")[0])
        names, paired = {}, {path for call in self.calls for path in call.paths}
        for name, weight in self.reference.weights.items():
            path, found = name.rpartition(".")[0], theirs[_fingerprint(weight.value)]
            if name not in self.weights and len(found) == 1 and path not in (*paired, found[0]):
                names[path] = found[0]
        return names


def _fingerprint(array: np.ndarray) -> tuple[object, ...]:
    return array.shape, array.flat[:: 1 + array.size // 16].astype(np.float32).tobytes()


def _names(trace: Trace) -> set[str]:
    return {path for call in trace.calls for path in call.paths} | trace.weights.keys()


def _by_path(trace: Trace) -> dict[str, list[Call]]:
    calls = collections.defaultdict(list)
    for call in trace.calls:
        for path in call.paths:
            calls[path].append(call)
    return calls


def _inverse(reference: Trace, names: Mapping[str, str]) -> dict[str, str]:
    return {new: old for old, new in rename(_names(reference) - {""}, names).items() if new}


def _renamed(trace: Trace, names: Mapping[str, str]) -> Trace:
    """The candidate in the reference's names. A name that the map gave away is marked."""
    taken = set(names.values())

    def new(name: str) -> str:
        return names.get(name, f"{name} (its own name)" if name in taken else name)

    calls = [dataclasses.replace(call, paths=tuple(map(new, call.paths))) for call in trace.calls]
    return Trace(tuple(calls), {new(name): weight for name, weight in trace.weights.items()})


def _unpacked(trace: Trace, other: Trace) -> Trace:
    """PyTorch's attention keeps three projections in one tensor, where Flax's has three layers."""
    weights = dict(trace.weights)
    for name, packed in trace.weights.items():
        layer, found, leaf = name.rpartition("in_proj_")
        if not found or f"{layer}query.{leaf}" not in other.weights:
            continue
        del weights[name]
        for index, part in enumerate(_PROJECTIONS):
            rows = slice(index * len(packed.value) // 3, (index + 1) * len(packed.value) // 3)
            gradient = None if packed.gradient is None else packed.gradient[rows]
            weights[f"{layer}{part}.{leaf}"] = dataclasses.replace(
                packed, value=packed.value[rows], gradient=gradient
            )
        if f"{layer}out.{leaf}" in other.weights and f"{layer}out_proj.{leaf}" in weights:
            weights[f"{layer}out.{leaf}"] = weights.pop(f"{layer}out_proj.{leaf}")
    return Trace(trace.calls, weights)
