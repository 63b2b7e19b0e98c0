"""Figures of training runs."""

import itertools
from collections.abc import Mapping

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

import spec
from jax_impl.plots import style
from spec.parity import tolerances

POINTS = 150
"""A longer run is drawn as this many means of consecutive steps."""


def curves(histories: Mapping[str, spec.History], ax: Axes | None = None) -> Axes:
    """The training loss of each named run: the first as a wide band, the others as lines on it.

    A long run is averaged over blocks of steps. A cross marks a loss that is not finite.
    """
    losses = [_losses(history) for history in histories.values()]
    block = _block(losses)
    ax = style.axes(ax)
    strokes = itertools.chain([style.BAND, style.LINE], itertools.repeat(style.DASHES))
    lines = [
        _draw(ax, values, block, f"C{index}", next(strokes)) for index, values in enumerate(losses)
    ]
    style.legend(ax, lines, histories)
    return _label(ax, losses, block)


def race(runs: Mapping[str, tuple[spec.History, spec.History]], ax: Axes | None = None) -> Axes:
    """`curves` for named pairs of runs, PyTorch's and then JAX's, with one colour to a pair."""
    pairs = [(_losses(reference), _losses(candidate)) for reference, candidate in runs.values()]
    losses = [values for pair in pairs for values in pair]
    block = _block(losses)
    ax = style.axes(ax)
    lines = []
    for index, (expected, actual) in enumerate(pairs):
        _draw(ax, expected, block, f"C{index}", style.BAND)
        lines.append(_draw(ax, actual, block, f"C{index}", style.LINE))
    style.paired_legend(ax, lines, runs)
    return _label(ax, losses, block)


def gap(reference: spec.History, candidate: spec.History, ax: Axes | None = None) -> Axes:
    """How far apart two runs' losses are at each step, as a share of the reference's largest.

    The runs agree if they stay under the dashed line, the tolerance of the coarser of their types.
    """
    expected, actual = _losses(reference), _losses(candidate)
    if len(expected) != len(actual):
        raise ValueError(
            f"the reference has {len(expected)} steps and the candidate {len(actual)}; "
            "a gap needs runs of one length"
        )
    scale = np.abs(expected).max(where=np.isfinite(expected), initial=0) or 1
    with np.errstate(invalid="ignore"):
        gaps = np.abs(expected - actual) / scale
    types = (run.precision or run.losses.dtype for run in (reference, candidate))
    tolerance = max(map(tolerances.for_dtype, types))

    ax = style.axes(ax)
    block = _block([gaps])
    starts = np.arange(0, len(gaps), block)
    worst = np.maximum.reduceat(gaps, starts)
    steps = np.minimum(starts + block, len(gaps))
    (line,) = ax.plot(steps, worst, ".", color="C3", markersize=4, clip_on=False)
    _mark_failure(ax, gaps, "C3")
    limit = ax.axhline(tolerance.value, color="0.3", linestyle="--", linewidth=1)
    # Logarithmic but for a linear foot, because runs that are equal to the bit have a gap of zero.
    foot = 10 ** np.floor(np.log10(worst.min(where=worst > 0, initial=tolerance / 1e3)))
    ax.set_yscale("symlog", linthresh=foot)
    ax.set_ylim(0, 30 * worst.max(where=np.isfinite(worst), initial=tolerance.value))
    style.whole_steps(ax)
    ax.set(title="Gap between the losses", xlabel="step", ylabel="difference / largest loss")
    name = "gap" if block == 1 else f"largest gap in {block} steps"
    names = [name, f"{tolerance.name.lower()} tolerance"]
    style.legend(ax, [line, limit], names, loc="upper left", ncols=2)
    return ax


def _losses(history: spec.History) -> Float[np.ndarray, " steps"]:
    if not isinstance(history, spec.History):
        raise TypeError(f"expected the History that `fit` returns, not {type(history).__name__}")
    if not len(history.losses):
        raise ValueError("a History with no steps has no losses to draw")
    return np.asarray(history.losses, np.float64)


def _block(runs: list[Float[np.ndarray, " _steps"]]) -> int:
    """How many steps make one point."""
    if not runs:
        raise ValueError("there are no runs to draw")
    return -(-max(map(len, runs)) // POINTS)


def _draw(
    ax: Axes, losses: Float[np.ndarray, " steps"], block: int, color: str, stroke: dict
) -> Line2D:
    starts = np.arange(0, len(losses), block)
    sizes = np.diff(starts, append=len(losses))
    means = np.add.reduceat(losses, starts) / sizes
    marker = "o" if len(means) == 1 else ""
    (line,) = ax.plot(starts + (sizes + 1) / 2, means, color=color, marker=marker, **stroke)
    _mark_failure(ax, losses, color)
    return line


def _mark_failure(ax: Axes, values: Float[np.ndarray, " steps"], color: str) -> None:
    """Matplotlib leaves out NaN and infinity, which would make a failed run look well."""
    failed = np.flatnonzero(~np.isfinite(values))
    if failed.size:
        top = ax.get_xaxis_transform()
        ax.plot(failed + 1, np.ones(failed.size), "x", color=color, transform=top, clip_on=False)


def _label(ax: Axes, runs: list[Float[np.ndarray, " _steps"]], block: int) -> Axes:
    losses = np.concatenate(runs)
    losses = losses[np.isfinite(losses)]
    if losses.size and 0 < 10 * losses.min() < losses.max():
        ax.set_yscale("log")
    style.whole_steps(ax)
    ylabel = "loss" if block == 1 else f"loss, mean of {block} steps"
    ax.set(title="Training loss", xlabel="step", ylabel=ylabel)
    return ax
