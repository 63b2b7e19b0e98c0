"""Plots of embeddings, and of a play on an American football field.

Labels are drawn with `parse_math=False`, so that a `$` in one stays a dollar sign.
"""

from collections.abc import Hashable

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.transforms import Bbox
from sklearn.decomposition import PCA

from jax_impl.cells import find_columns
from jax_impl.tabular.columns import as_numbers

_MOST_LABELS = 30
_MOST_LETTERS = 28
_MOST_DIMENSIONS = 10
_MOST_PLAYERS = 100
_LENGTH, _WIDTH, _END_ZONE = 120, 160 / 3, 10
_HASH_MARKS = 70.75 / 3
_SHIRTS = ("#f4f4f4", "#f9a03f", "#8ecae6", "#f7aef8", "#ffe45e", "#b8b8b8")


def plot_embedding(embedding: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """A scatter plot of `estimator.embedding(column)`.

    Over two dimensions, it shows the first two principal components. Up to 30 categories are
    named, the farthest from the centre first, as far as their names cover nothing.
    """
    ax = ax or plt.subplots(figsize=(8, 6), layout="constrained")[1]
    points, titles = embedding.to_numpy(float), [*map(str, embedding.columns), "", ""]
    if min(points.shape) > 1 and points.shape[1] > 2:
        pca = PCA(2, svd_solver="full").fit(points)
        points = pca.transform(points)
        titles = [
            f"principal component {number} ({share:.0%} of the variance)"
            for number, share in enumerate(pca.explained_variance_ratio_, 1)
        ]
    elif points.shape[1] == 1:  # a line for each category, in the order of their values
        points = np.column_stack([points, points[:, 0].argsort().argsort()])
        ax.set_yticks([])
    ax.scatter(points[:, 0], points[:, 1], s=18)
    ax.margins(0.15)
    ax.set_xlabel(titles[0], parse_math=False)
    ax.set_ylabel(titles[1], parse_math=False)
    ax.set_title(str(embedding.index.name or ""), parse_math=False)
    _name_points(ax, points[:, :2], embedding.index)
    return ax


def _name_points(ax: Axes, points: np.ndarray, labels: pd.Index) -> None:
    ax.figure.canvas.figure.draw_without_rendering()  # settles where the axes are
    dots, taken = ax.transData.transform(points), list[Bbox]()
    for row in np.argsort(-np.linalg.norm(points - points.mean(0), axis=1))[: 3 * _MOST_LABELS]:
        label = str(labels[row])
        label = label if len(label) <= _MOST_LETTERS else f"{label[: _MOST_LETTERS - 1]}…"
        for rise, edge in ((4, "bottom"), (-4, "top")):
            note = ax.annotate(
                label,
                tuple(points[row]),
                (0, rise),
                textcoords="offset points",
                ha="center",
                va=edge,
                fontsize=8,
                parse_math=False,
            )
            box = note.get_window_extent()
            if not box.count_overlaps(taken) and not box.padded(2).count_contains(dots):
                taken.append(box)
                break
            note.remove()
        if len(taken) == _MOST_LABELS:
            return


def plot_embedding_pairs(embedding: pd.DataFrame) -> Figure:
    """Each dimension of an embedding against each other one, with histograms on the diagonal."""
    size = embedding.shape[1]
    if size > _MOST_DIMENSIONS:
        raise ValueError(
            f"{size} dimensions are too many for a pair plot; "
            f"choose up to {_MOST_DIMENSIONS}, as in embedding.iloc[:, :5]"
        )
    side = max(4, 1.8 * size)
    figure, grid = plt.subplots(
        size, size, sharex="col", squeeze=False, figsize=(side, side), layout="constrained"
    )
    points = embedding.to_numpy(float)
    for (row, column), ax in np.ndenumerate(grid):
        if row == column:
            ax.hist(points[:, row], bins=15, color="0.7")
            ax.set_yticks([])
        else:
            ax.scatter(points[:, column], points[:, row], s=8)
        ax.tick_params(labelsize=8)
    for index, name in enumerate(embedding.columns):
        grid[-1, index].set_xlabel(str(name), parse_math=False)
        grid[index, 0].set_ylabel(str(name), parse_math=False)
    figure.suptitle(str(embedding.index.name or ""), parse_math=False)
    return figure


def plot_play(
    play: pd.DataFrame,
    *,
    x: Hashable = "X",
    y: Hashable = "Y",
    team: Hashable = "Team",
    label: Hashable | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The players of one play on an American football field.

    Args:
        play: A row for each player. The default names are those of the NFL's Big Data Bowl.
        x: The column of yards along the field, from 0 to 120 with the end zones.
        y: The column of yards across it, from 0 to 53.3.
        team: The column that decides a player's colour.
        label: A column to write on the players, such as their numbers.
        ax: Where to draw; by default a new figure.
    """
    if not 0 < len(play) <= _MOST_PLAYERS:
        raise ValueError(f"the table has {len(play)} rows; select the players of one play")
    x, y, team = find_columns(play, [x, y, team])
    xs, ys = _yards(play[x], _LENGTH), _yards(play[y], _WIDTH)
    labels = [] if label is None else play[find_columns(play, [label])[0]].convert_dtypes()
    ax = ax or plt.subplots(figsize=(12, 6), layout="constrained")[1]
    _draw_field(ax)
    sides, names = pd.factorize(play[team], sort=True, use_na_sentinel=False)
    markers = [
        ax.scatter(
            xs[sides == side],
            ys[sides == side],
            s=170,
            color=_SHIRTS[side % len(_SHIRTS)],
            edgecolors="black",
            zorder=3,
            clip_on=False,
        )
        for side in range(len(names))
    ]
    for left, up, text in zip(xs, ys, labels, strict=False):
        if not pd.isna(text):
            ax.text(left, up, text, ha="center", va="center", size=7, zorder=4, parse_math=False)
    legend = ax.legend(
        markers,
        [str(name) for name in names],
        loc="lower center",
        bbox_to_anchor=(0.5, 1),
        ncols=len(names),
        frameon=False,
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    return ax


def _yards(column: pd.Series, size: float) -> np.ndarray:
    values = as_numbers(column)
    if (off := ~(np.abs(values - size / 2) <= size / 2 + _END_ZONE)).any():
        raise ValueError(
            f"column {column.name!r} holds {values[off][0]}, which is not on or near the field; "
            f"it must be in yards, from 0 to {size:.4g}"
        )
    return values


def _draw_field(ax: Axes) -> None:
    ax.add_patch(Rectangle((0, 0), _LENGTH, _WIDTH, color="#24593a", zorder=0))
    ax.add_patch(Rectangle((_END_ZONE, 0), 100, _WIDTH, color="#3a7d4f", zorder=0))
    yards = np.arange(_END_ZONE, _LENGTH - _END_ZONE + 1)
    ax.vlines(yards[::5], 0, _WIDTH, "white", linewidth=0.8, zorder=1)
    for middle in (0.6, _HASH_MARKS, _WIDTH - _HASH_MARKS, _WIDTH - 0.6):
        ax.vlines(yards, middle - 1 / 3, middle + 1 / 3, "white", linewidth=0.5, zorder=1)
    for yard in range(10, 100, 10):
        number = " ".join(str(min(yard, 100 - yard)))
        for up, turn in ((8, 0), (_WIDTH - 8, 180)):
            ax.text(
                _END_ZONE + yard,
                up,
                number,
                color="white",
                size=15,
                rotation=turn,
                ha="center",
                va="center",
                zorder=1,
            )
    ax.set(xlim=(-2, _LENGTH + 2), ylim=(-2, _WIDTH + 2), aspect="equal")
    ax.set_axis_off()
