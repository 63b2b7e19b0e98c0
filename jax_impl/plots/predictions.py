"""Figures of what a model makes of its inputs."""

from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Float
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike

from jax_impl.plots import style

Predict = Callable[[Float[np.ndarray, "rows 2"]], ArrayLike]

_GRID = 160
_MOST_IMAGES = 400
_MOST_TICKS = 64


def boundary(
    predict: Predict,
    points: ArrayLike,
    labels: ArrayLike,
    ax: Axes | None = None,
    *,
    reference: Predict | None = None,
) -> Axes:
    """Labelled points in a plane, and the lines where a model's prediction changes.

    Args:
        predict: Gives one score a row, whose sign is the class, or a score for each class.
        points: Two features a row.
        labels: The class of each point.
        ax: Where to draw.
        reference: PyTorch's `predict`, whose boundary is drawn as a band.
    """
    points, labels = np.asarray(points, np.float32), np.ravel(labels)
    if points.shape != (len(labels), 2):
        raise ValueError(
            f"{len(labels)} labels need points of shape ({len(labels)}, 2), not {points.shape}"
        )
    margin = np.where(np.ptp(points, axis=0) > 0, np.ptp(points, axis=0) / 8, 1)
    grid = np.meshgrid(*np.linspace(points.min(0) - margin, points.max(0) + margin, _GRID).T)
    rows = np.stack(grid, axis=-1).reshape(-1, 2)

    ax = style.axes(ax)
    x, y = points.T
    classes = np.unique(labels)
    handles: list[Artist] = [
        ax.scatter(x[labels == label], y[labels == label], s=14, color=f"C{index}", zorder=4)
        for index, label in enumerate(classes)
    ]
    names = [f"class {label}" for label in classes]
    sides = [("PyTorch", reference, style.BAND), ("JAX", predict, style.LINE)]
    for name, function, stroke in sides:
        if function is None:
            continue
        for lead in _leads(np.asarray(function(rows)).reshape(_GRID, _GRID, -1)):
            if lead.min() < 0 < lead.max():
                width, alpha = stroke["linewidth"], stroke.get("alpha")
                ax.contour(*grid, lead, [0], colors="0.2", linewidths=width, alpha=alpha)
        handles.append(Line2D([], [], color="0.2", **stroke))
        names.append(name if reference else "boundary")
    style.legend(ax, handles, names)
    ax.set(title="Decision boundary", xlabel="first feature", ylabel="second feature")
    return ax


def _leads(scores: Float[np.ndarray, "y x classes"]) -> list[Float[np.ndarray, "y x"]]:
    """How far each class is ahead of the best other. The last one's border is the others' too."""
    classes = scores.shape[-1]
    if classes == 1:
        return [scores[..., 0]]
    return [scores[..., c] - np.delete(scores, c, axis=-1).max(-1) for c in range(classes - 1)]


def images(
    pictures: ArrayLike,
    predictions: ArrayLike | None = None,
    labels: ArrayLike | None = None,
    ax: Axes | None = None,
    *,
    columns: int = 8,
) -> Axes:
    """A grid of images, each over its prediction. A wrong one is red, with the label after it.

    Args:
        pictures: `(images, height, width)`, or with 1 or 3 channels last; on any one scale.
        predictions: A class for each image, as a number or a name.
        labels: The right classes.
        ax: Where to draw.
        columns: Images to a row.
    """
    pictures = np.asarray(pictures, np.float32)
    if pictures.ndim == 3:
        pictures = pictures[..., None]
    if pictures.ndim != 4 or pictures.shape[-1] not in (1, 3):
        raise ValueError(
            "pictures must be (images, height, width), or that with 1 or 3 channels last, "
            f"not {pictures.shape}"
        )
    count, height, width, channels = pictures.shape
    if not 0 < count <= _MOST_IMAGES or columns < 1:
        raise ValueError(
            f"a grid takes 1 to {_MOST_IMAGES} images in 1 or more columns, "
            f"not {count} in {columns}"
        )
    given = {"predictions": predictions, "labels": labels}
    captions = {name: np.asarray(values) for name, values in given.items() if values is not None}
    for name, values in captions.items():
        if values.shape != (count,):
            raise ValueError(f"{name} needs a class for each of {count} images, not {values.shape}")
    pictures = (pictures - pictures.min()) / (np.ptp(pictures) or 1)

    columns = min(columns, count)
    rows = -(-count // columns)
    across, down = 1.1 * width, (1.45 if captions else 1.1) * height
    ax = style.axes(ax, (0.8 * columns + 0.4, 0.8 * rows * down / across + 0.5))
    for index, picture in enumerate(pictures):
        left, top = index % columns * across, index // columns * down
        extent = (left, left + width, top + height, top)
        shown = picture[..., 0] if channels == 1 else picture
        ax.imshow(shown, "gray_r", vmin=0, vmax=1, extent=extent, origin="upper")
        if captions:
            said, *truth = (values[index] for values in captions.values())
            wrong = bool(truth) and said != truth[0]
            text, color = (f"{said}, not {truth[0]}", "C3") if wrong else (str(said), "black")
            place = (left + width / 2, top + 1.03 * height)
            ax.text(*place, text, color=color, ha="center", va="top", size=9, **style.LITERAL)
    ax.set(xlim=(0, columns * across), ylim=(rows * down, 0))
    ax.set_title("Images" if predictions is None else "Predictions")
    ax.set_axis_off()
    return ax


def attention(
    weights: ArrayLike, tokens: Sequence[object] | None = None, ax: Axes | None = None
) -> Axes:
    """One head's weights: a row for each query, showing how much it takes from each key."""
    weights = np.asarray(weights, np.float32)
    if weights.ndim != 2:
        raise ValueError(f"weights must be one head's (queries, keys), not {weights.shape}")
    if tokens is not None and weights.shape != (len(tokens), len(tokens)):
        raise ValueError(f"there are {len(tokens)} tokens for weights of shape {weights.shape}")
    ax = style.axes(ax)
    picture = ax.imshow(weights, "Blues", vmin=0, origin="upper")
    ax.figure.colorbar(picture, ax.inset_axes((1.03, 0, 0.04, 1)), label="weight")
    if tokens is not None:
        ticks = range(0, len(tokens), -(-len(tokens) // _MOST_TICKS))
        names = [str(token) for token in list(tokens)[:: ticks.step]]
        ax.set_xticks(ticks, names, rotation=90, size="small", **style.LITERAL)
        ax.set_yticks(ticks, names, size="small", **style.LITERAL)
    ax.set(title="Attention", xlabel="key", ylabel="query")
    return ax
