"""Figures of functions and gradients. What PyTorch gives is a band, and what JAX gives a line."""

from collections.abc import Callable, Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

import spec
from jax_impl.plots import style
from jax_impl.schedules import build_schedule

Series = ArrayLike | tuple[ArrayLike, ArrayLike]
"""JAX's values alone, or the tuple of PyTorch's and JAX's."""


def overlay(x: ArrayLike, series: Mapping[str, Series], ax: Axes | None = None) -> Axes:
    """Each named series against `x` in a colour of its own. The title and labels are yours to set.

    A tuple `(pytorch, jax)` is drawn as a band under a line.
    """
    if not series:
        raise ValueError("there are no series to draw")
    x = np.asarray(x)
    sides = {
        name: [np.asarray(side) for side in (values if isinstance(values, tuple) else [values])]
        for name, values in series.items()
    }
    for name, arrays in sides.items():
        shapes = [array.shape for array in arrays]
        if shapes not in ([x.shape], [x.shape] * 2):
            raise ValueError(
                f"{name!r} must be one array or a tuple of two, each with the shape of x, "
                f"{x.shape}; its shapes are {shapes}"
            )
    ax = style.axes(ax)
    lines = []
    for index, (*reference, candidate) in enumerate(sides.values()):
        if reference:
            ax.plot(x, reference[0], color=f"C{index}", **style.BAND)
        lines += ax.plot(x, candidate, color=f"C{index}", **style.LINE)
    paired = any(len(arrays) == 2 for arrays in sides.values())
    (style.paired_legend if paired else style.legend)(ax, lines, series)
    if x.dtype.kind in "iu":
        style.whole_steps(ax)
    return ax


def activation(
    function: Callable[[jax.Array], jax.Array],
    ax: Axes | None = None,
    *,
    x: ArrayLike | None = None,
    reference: tuple[ArrayLike, ArrayLike] | None = None,
) -> Axes:
    """An elementwise JAX function and its slope.

    Args:
        function: Such as `jax_impl.activations.gelu`.
        ax: Where to draw.
        x: Where to evaluate it; by default from -4 to 4.
        reference: PyTorch's values and slopes at `x`.
    """
    x = jnp.asarray(np.linspace(-4, 4, 401) if x is None else x, float)
    values, slopes = jax.jvp(function, (x,), (jnp.ones_like(x),))
    series: dict[str, Series] = {"value": values, "slope": slopes}
    if reference is not None:
        series = {"value": (reference[0], values), "slope": (reference[1], slopes)}
    ax = overlay(x, series, ax)
    ax.axhline(0, color="0.8", linewidth=0.8, zorder=1)
    ax.set_title(getattr(function, "__name__", "Activation"), **style.LITERAL)
    ax.set(xlabel="input", ylabel="value and slope")
    return ax


def schedules(
    named: Mapping[str, spec.Schedule],
    steps: int,
    ax: Axes | None = None,
    *,
    reference: Callable[[spec.Schedule], Callable[[int], float]] | None = None,
) -> Axes:
    """The factor that each schedule puts on a learning rate of 1, over so many steps.

    With `reference=torch_ref.build_schedule`, PyTorch's factors are drawn too.
    """
    if steps < 1:
        raise ValueError(f"steps must be at least 1, not {steps}")
    x = np.linspace(0, steps, min(steps, 2000) + 1).round().astype(int)
    series: dict[str, Series] = {}
    for name, schedule in named.items():
        factors = build_schedule(schedule)(x)
        series[name] = (list(map(reference(schedule), x)), factors) if reference else factors
    ax = overlay(x, series, ax)
    ax.set(title="Learning-rate schedules", xlabel="step", ylabel="factor on the learning rate")
    return ax


def gradient_sizes(
    gradients: Mapping[str, Sequence[ArrayLike]],
    ax: Axes | None = None,
    *,
    reference: Mapping[str, Sequence[ArrayLike]] | None = None,
) -> Axes:
    """The root mean square of each layer's gradient, by depth.

    Args:
        gradients: For each named net, one array a layer, from the input on.
        ax: Where to draw.
        reference: PyTorch's gradients, under the same names.
    """
    depth = max(map(len, gradients.values()), default=0)

    def sizes(layers: Sequence[ArrayLike]) -> Float[np.ndarray, " depth"]:
        found = [np.sqrt(np.square(np.asarray(g, np.float64)).mean()) for g in layers]
        return np.pad(found, (0, depth - len(found)), constant_values=np.nan)

    series: dict[str, Series] = {
        name: (sizes(reference[name]), sizes(layers)) if reference else sizes(layers)
        for name, layers in gradients.items()
    }
    ax = overlay(np.arange(1, depth + 1), series, ax)
    ax.set(title="Gradient size by depth", xlabel="layer", ylabel="root mean square", yscale="log")
    return ax
