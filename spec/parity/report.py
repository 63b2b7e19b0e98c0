"""The outcome of a comparison, for a terminal, a notebook, a plot or a test."""

import collections
import dataclasses
import enum
import html
import re
import textwrap
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from spec import storage

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_ROWS_BEFORE, _ROWS_AFTER = 4, 2
_MOST_NAMES = 12
_MOST_HTML_ROWS = 2000
_RED, _GREEN, _BLUE = "#d1342f", "#1f8a4c", "#2f6fd1"


class Cause(enum.StrEnum):
    """A kind of mistake that the recorded tensors bear out."""

    INPUTS = "different inputs"
    WEIGHTS = "different weights"
    TRANSPOSED = "transposed weights"
    TIED = "tied weights"
    GELU = "GELU approximation"
    EPS = "normalization eps"
    STATISTICS = "batch statistics"
    SCALE = "scale factor"
    RESIDUAL = "residual connection"
    MISWIRED = "wrong tensor passed on"
    PERMUTED = "permuted axis"
    SHAPE = "different shapes"
    HEADS = "attention heads"
    INVERTED_MASK = "inverted mask"
    IGNORED_MASK = "ignored mask"
    DROPOUT = "dropout left on"
    PRECISION = "lower precision"
    NOT_FINITE = "not finite"
    STOPPED_GRADIENT = "stopped gradient"
    KINK = "slope at a kink"
    SETTING = "optimizer setting"


class Finding(NamedTuple):
    """A cause, and the evidence for it."""

    cause: Cause | None
    evidence: str


UNKNOWN = Finding(None, "None of the known causes fits the recorded values.")


class Row(NamedTuple):
    """One thing that was compared. `error` and `limit` are shares of its size."""

    path: str
    what: str
    error: float
    limit: float
    ok: bool


@dataclasses.dataclass(frozen=True, repr=False)
class Report:
    """What `compare` returns. It is true if the two agree.

    Attributes:
        summary: What was compared, or where and how the two part.
        rows: Everything that was compared, in order.
        first_divergence: The dotted path of the first difference, or None. The model's own is "".
        cause, evidence: The kind of mistake, or None where none fits, and what shows it.
        step: For histories and optimizers, the first step that differs, counted from 1.
        setting: For optimizers, the one to blame, such as "weight_decay".
        only_in_reference, only_in_candidate: What had no partner, and was not compared.
    """

    ok: bool
    summary: str
    rows: tuple[Row, ...] = ()
    first_divergence: str | None = None
    cause: Cause | None = None
    evidence: str = ""
    step: int | None = None
    setting: str | None = None
    only_in_reference: tuple[str, ...] = ()
    only_in_candidate: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    axis: str = "tensors, in order"

    def __bool__(self) -> bool:
        return self.ok

    def assert_ok(self) -> None:
        """Raises an `AssertionError` that holds the report, unless the two agree."""
        __tracebackhide__ = True
        if not self.ok:
            raise AssertionError(str(self))

    def __repr__(self) -> str:
        lines = [f"{self._verdict}: {self.summary}", *self._explanation]
        lines = [_wrapped(line) for line in lines]
        if (first := self._first_row) is not None:
            rows = self.rows[max(0, first - _ROWS_BEFORE) : first + _ROWS_AFTER + 1]
            table = [_HEADINGS, *map(_cells, rows)]
            widths = [max(map(len, column)) for column in zip(*table, strict=True)]
            marks = [" ", *(">" if row is self.rows[first] else " " for row in rows)]
            lines.append("")
            for mark, cells in zip(marks, table, strict=True):
                lines.append("  ".join([mark, *map(str.ljust, cells, widths)]).rstrip())
        if remarks := self._remarks(_MOST_NAMES):
            lines += ["", *map(_wrapped, remarks)]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        def paragraphs(lines: list[str]) -> str:
            return "".join(f"<p>{html.escape(printable(line))}</p>" for line in lines)

        color, first = _GREEN if self.ok else _RED, self._first_row
        near = ""
        if first is not None:
            near = self._table(max(0, first - _ROWS_BEFORE), first + _ROWS_AFTER + 1)
        shown = "" if len(self.rows) <= _MOST_HTML_ROWS else f" (the first {_MOST_HTML_ROWS:,})"
        return (
            f'<div style="font-family:sans-serif;max-width:60em;padding:0 1em;'
            f'border-left:4px solid {color}"><p><strong style="color:{color}">{self._verdict}:'
            f"</strong> {html.escape(printable(self.summary))}</p>{paragraphs(self._explanation)}"
            f"{near}{paragraphs(self._remarks(_MOST_HTML_ROWS))}<details><summary>All "
            f"{len(self.rows):,} comparisons{shown}</summary>{self._table(0, _MOST_HTML_ROWS)}"
            "</details></div>"
        )

    def save(self, path: storage.PathLike) -> None:
        """Writes the report as an HTML page, atomically."""
        head = '<!doctype html><meta charset="utf-8"><title>Lockstep report</title>'
        with storage.replacing(path) as draft:
            draft.write_text(head + self._repr_html_(), encoding="utf-8")

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Each error and its limit, by depth or by step, with the first divergence marked."""
        if ax is None:
            import matplotlib.pyplot as plt

            ax = plt.subplots(figsize=(8, 4), layout="constrained")[1]
        values = np.array([(row.error, row.limit) for row in self.rows]).reshape(-1, 2)
        # A logarithmic axis has no place for exact agreement or for NaN, so they go to its ends.
        drawable = values[np.isfinite(values) & (values > 0)]
        low, high = drawable.min(initial=1e-7) / 3, drawable.max(initial=1e-4) * 3
        errors, limits = np.clip(values, low, high).T
        places = np.arange(1, len(errors) + 1)
        ax.plot(places, errors, ".-", color=_BLUE, linewidth=0.8, markersize=4, label="error")
        ax.plot(places, limits, color="gray", linewidth=0.8, label="limit")
        if (first := self._first_row) is not None:
            name = " ".join(_cells(self.rows[first])[:2])
            ax.plot(places[first], errors[first], "o", color=_RED, label=f"first: {name}")
        for text in ax.legend().get_texts():
            text.set_parse_math(False)
        ax.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
        ax.set(yscale="log", xlabel=self.axis, ylabel="relative error")
        return ax

    @property
    def _verdict(self) -> str:
        return "OK" if self.ok else "NOT OK"

    @property
    def _first_row(self) -> int | None:
        return next((index for index, row in enumerate(self.rows) if not row.ok), None)

    @property
    def _explanation(self) -> list[str]:
        if self.cause is None:
            return [self.evidence] if self.evidence else []
        return [f"Likely cause: {self.cause}. {self.evidence}"]

    def _remarks(self, most: int) -> list[str]:
        remarks = []
        for side in ("reference", "candidate"):
            if names := _folded(getattr(self, f"only_in_{side}")):
                more = f" and {len(names) - most} more" if len(names) > most else ""
                remarks.append(f"Only in the {side}: {', '.join(names[:most])}{more}")
        return [*remarks, *self.notes]

    def _table(self, start: int, stop: int) -> str:
        def line(tag: str, cells: tuple[str, ...], style: str = "") -> str:
            opening = f'<{tag} style="text-align:left;padding:.15em .8em">'
            content = "".join(f"{opening}{html.escape(cell)}</{tag}>" for cell in cells)
            return f'<tr style="{style}">{content}</tr>'

        lines, first = [line("th", _HEADINGS)], self._first_row
        for index, row in enumerate(self.rows[start:stop], start):
            style = "" if row.ok else f"color:{_RED}"
            marked = f"{style};background:{_RED}22;font-weight:bold"
            lines.append(line("td", _cells(row), marked if index == first else style))
        style = "border-collapse:collapse;font-family:monospace"
        return f'<table style="{style}">{"".join(lines)}</table>'


_HEADINGS = ("where", "what", "error", "limit")


def _cells(row: Row) -> tuple[str, ...]:
    where = printable(row.path) or "(model)"
    return where, printable(row.what), f"{row.error:.1e}", f"{row.limit:.1e}"


def _folded(names: tuple[str, ...]) -> list[str]:
    """Names that differ only in the numbers of the blocks around them are given once."""
    alike = collections.defaultdict(list)
    for name in names:
        alike[re.sub(r"\b\d+(?=\.)", "*", name)].append(name)
    return [f"{key} ({len(own)})" if len(own) > 1 else own[0] for key, own in alike.items()]


def _wrapped(line: str) -> str:
    return textwrap.fill(
        printable(line), 100, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
    )


def printable(text: str) -> str:
    """The text with control characters spelled out, so that a name cannot drive a terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def share(amount: float, size: float) -> float:
    """`amount` relative to `size`. Anything is infinite beside nothing."""
    if size:
        return amount / size
    return np.inf if amount else 0.0
