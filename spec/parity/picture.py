"""A picture of a traced model: nested layers, with shapes and parameter counts."""

import collections
import dataclasses
import html
import itertools
from collections.abc import Iterator

from spec import storage
from spec.parity.report import printable
from spec.parity.trace import Call, Recorded, Trace, within

_LINE, _GAP, _INDENT, _LETTER = 24, 5, 14, 7.3
_FILLS = ("#f7f9fc", "#e9f0fa", "#dbe7f7", "#cddef4")
_WITHOUT_PARAMETERS = "#ffffff"


@dataclasses.dataclass(frozen=True, repr=False)
class Picture:
    """A layer and those it called. It prints as a tree, and a notebook shows it as boxes.

    A run of layers that are alike but for their names is drawn once, with `repeats`.
    """

    name: str = dataclasses.field(compare=False)
    kind: str
    shapes: str
    parameters: int
    inside: tuple["Picture", ...]
    repeats: int = 1

    @classmethod
    def of(cls, trace: Trace) -> "Picture":
        made = collections.defaultdict(list)
        for call in trace.calls[1:]:
            made[trace.calls[call.parent or 0]].append(call)
        trained = {name: w for name, w in trace.weights.items() if w.gradient is not None}

        def draw(call: Call, outer: str, weights: dict[str, Recorded]) -> Picture:
            own = {name: w for name, w in weights.items() if within(name, call.path)}
            layers = [
                draw(inner, call.path, own if within(inner.path, call.path) else trained)
                for inner in made[call]
            ]
            return cls(
                call.path.removeprefix(f"{outer}."),
                call.kind,
                f"{_shapes(call.inputs)} → {_shapes(call.outputs)}",
                sum(weight.value.size for weight in set(own.values())),
                tuple(_folded(layers)),
            )

        return draw(trace.calls[0], "", trained)

    def __repr__(self) -> str:
        lines = [(f"{'  ' * depth}{layer._title}", layer) for depth, layer in self._outline()]
        titles = max(len(title) for title, _ in lines)
        shapes = max(len(layer.shapes) for _, layer in lines)
        counts = max(len(layer._count) for _, layer in lines)
        return "\n".join(
            f"{title:{titles}}  {layer.shapes:{shapes}}  {layer._count:>{counts}}".rstrip()
            for title, layer in lines
        )

    def save(self, path: storage.PathLike) -> None:
        """Writes an SVG file, atomically."""
        with storage.replacing(path) as draft:
            draft.write_text(self._repr_svg_(), encoding="utf-8")

    def _repr_svg_(self) -> str:
        outline = list(self._outline())
        shapes_x = 24 + max(d * _INDENT + _LETTER * len(layer._title) for d, layer in outline)
        widest = max(len(layer.shapes) for _, layer in outline) + len(self._count) + 8
        deepest = max(depth for depth, _ in outline)
        counts_x = shapes_x + _LETTER * widest
        width = counts_x + 10 + deepest * _GAP

        def box(layer: Picture, depth: int, top: int) -> tuple[str, int]:
            bottom, inner = top + _LINE, []
            for child in layer.inside:
                drawn, end = box(child, depth + 1, bottom)
                inner.append(drawn)
                bottom = end + _GAP
            left, baseline = 1 + depth * _INDENT, top + 16
            fill = _FILLS[depth % len(_FILLS)] if layer.parameters else _WITHOUT_PARAMETERS
            return (
                f'<rect x="{left}" y="{top}" width="{width - left - depth * _GAP:.0f}" '
                f'height="{bottom - top}" rx="5" fill="{fill}" stroke="#9db2cf"/>'
                f'<text x="{left + 8}" y="{baseline}">{html.escape(layer._title)}</text>'
                f'<text x="{shapes_x:.0f}" y="{baseline}" fill="#4a5a70">{layer.shapes}</text>'
                f'<text x="{counts_x:.0f}" y="{baseline}" text-anchor="end">{layer._count}</text>'
                f"{''.join(inner)}"
            ), bottom

        drawn, height = box(self, 0, 1)
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width + 1:.0f}" '
            f'height="{height + 1}" viewBox="0 0 {width + 1:.0f} {height + 1}" '
            f'font-family="monospace" font-size="12" fill="#14202e">{drawn}</svg>'
        )

    @property
    def _title(self) -> str:
        return printable(f"{self.name}: {self.kind}".removeprefix(": "))

    @property
    def _count(self) -> str:
        repeats = f"{self.repeats} x " if self.repeats > 1 else ""
        return f"{repeats}{self.parameters:,}" if self.parameters else ""

    def _outline(self, depth: int = 0) -> Iterator[tuple[int, "Picture"]]:
        yield depth, self
        for layer in self.inside:
            yield from layer._outline(depth + 1)


def _shapes(tensors: dict[str, Recorded]) -> str:
    shapes = [str(list(recorded.value.shape)) for recorded in tensors.values()]
    return " ".join(shapes[:3] + ["…"] * (len(shapes) > 3)) or "nothing"


def _folded(layers: list[Picture]) -> Iterator[Picture]:
    def likeness(layer: Picture) -> tuple[Picture, str]:
        return layer, layer.name.rstrip("0123456789")

    for _, group in itertools.groupby(layers, likeness):
        first, *rest = group
        if not rest:
            yield first
        elif first.name == rest[-1].name:
            yield dataclasses.replace(first, name=f"{first.name}, {len(rest) + 1} calls")
        else:
            name = f"{first.name} to {rest[-1].name}"
            yield dataclasses.replace(first, name=name, repeats=len(rest) + 1)
