"""What the figures share: their axes, their strokes, and text that stays text."""

from collections.abc import Iterable, Sequence
from typing import Any

import matplotlib.pyplot as plt
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

# A wide pale band under a thin dark line: both can be seen where they coincide.
BAND: dict[str, Any] = {"linewidth": 6, "alpha": 0.35, "solid_capstyle": "butt", "zorder": 2}
LINE: dict[str, Any] = {"linewidth": 1.4, "zorder": 3}
DASHES: dict[str, Any] = LINE | {"dashes": (3, 3)}

# Matplotlib reads what stands between two dollar signs as a formula.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}


def axes(ax: Axes | None, size: tuple[float, float] | None = None) -> Axes:
    """The caller's axes, or those of a new figure."""
    return plt.subplots(figsize=size, layout="constrained")[1] if ax is None else ax


def legend(ax: Axes, handles: Sequence[Artist], names: Iterable[object], **options: Any) -> None:
    """A legend that shows each name as it is, even one with a leading underscore."""
    box = ax.legend(handles, ["-"] * len(handles), fontsize="small", **options)
    for text, name in zip(box.get_texts(), names, strict=True):
        text.set(text=str(name), **LITERAL)


def paired_legend(ax: Axes, lines: Sequence[Artist], names: Iterable[object]) -> None:
    """A legend of the colours, and then of the two strokes."""
    strokes = [Line2D([], [], color="0.2", **stroke) for stroke in (BAND, LINE)]
    legend(ax, [*lines, *strokes], [*names, "PyTorch", "JAX"], ncols=1 + len(lines) // 6)


def whole_steps(ax: Axes) -> None:
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
