"""Trains one MLP in PyTorch and in JAX, and shows that they take the same steps.

Exits with 1 if the losses of the two runs diverge. PyTorch's time is that of the readable
reference; the benchmarks compare with its fastest loop.
"""

import argparse
import contextlib
import math
import time
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import jax
import numpy as np

import jax_impl
import spec
from spec.arrays import Rows
from spec.optimizers import OPTIMIZERS
from spec.parity.tolerances import Tolerance, for_dtype, gap
from spec.storage import replacing

Data = tuple[Rows, Rows]


class Run(NamedTuple):
    history: spec.History
    accuracy: float
    seconds: float


def add_arguments(parser: argparse.ArgumentParser) -> None:
    names = {name.lower(): name for name in OPTIMIZERS}
    parser.add_argument(
        "--data", help="a hub id, a folder or a file with labels (default: scikit-learn's digits)"
    )
    parser.add_argument(
        "--optimizer",
        type=lambda name: names.get(name.lower(), name),
        choices=OPTIMIZERS,
        default="Adam",
        metavar="CLASS",
        help=f"with PyTorch's defaults: {', '.join(OPTIMIZERS)} (default: Adam)",
    )
    parser.add_argument("--epochs", type=_count, default=10, help="(default: 10)")
    parser.add_argument("--dtype", choices=("float32", "float64"), default="float32")
    parser.add_argument(
        "--plot", type=Path, default="lockstep-demo.png", help="(default: %(default)s)"
    )


def run(options: argparse.Namespace) -> int:
    import torch_ref

    if options.plot.suffix not in (".png", ".svg", ".pdf"):
        raise ValueError(f"--plot must end in .png, .svg or .pdf, but is {options.plot}")
    train, test = _with_classes_numbered(*_splits(options.data))
    sizes = (math.prod(train[0].shape[1:]), 100, int(max(train[1].max(), test[1].max())) + 1)
    net = spec.MLP(sizes=sizes, activation="tanh", bias=options.optimizer != "Muon")
    recipe = spec.Recipe(
        loss=spec.CrossEntropy(),
        optimizer=OPTIMIZERS[options.optimizer](),
        batch_size=50,
        epochs=options.epochs,
    )
    source = options.data or "scikit-learn's digits"
    print(f"{source}: {len(train[1]):,} rows to train on, {len(test[1]):,} to test")
    print(f"{net}, {recipe.optimizer}, batches of 50, {recipe.epochs} epochs, {options.dtype}\n")
    # PyTorch's first optimizer takes seconds to import its compiler, which is no training time.
    torch_ref.build_optimizer(spec.SGD(), torch_ref.build_model(net))
    runs = {}
    with replacing(options.plot) as plot, _computing_in(options.dtype):
        for name, side in (("PyTorch", torch_ref), ("JAX", jax_impl)):
            runs[name] = result = _train(side, net, recipe, train, test, options.dtype)
            note = ", compiling included" if side is jax_impl else ""
            print(f"{name:8} test accuracy {result.accuracy:.2%} in {result.seconds:.2f} s{note}")
        _draw({name: result.history for name, result in runs.items()}, plot)
    found = gap(runs["PyTorch"].history.losses, runs["JAX"].history.losses)
    tolerance = Tolerance.MUON if options.optimizer == "Muon" else for_dtype(options.dtype)
    print(
        f"\nOver {len(runs['JAX'].history.losses):,} steps, the largest gap between the losses is "
        f"{found:.1e} of the largest loss (tolerance {tolerance.value:.0e})."
    )
    print(f"The runs {'agree' if found <= tolerance else 'DIVERGE'}. See {options.plot}")
    if found > tolerance and options.optimizer == "Rprop":
        print("Rprop reads only signs, so it magnifies the rounding of a saturated tanh's slope.")
    elif found > tolerance and options.dtype == "float32":
        print("Training can magnify rounding; --dtype float64 tells that from a wrong formula.")
    return int(found > tolerance)


def _count(text: str) -> int:
    if not text.isdigit() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _splits(source: str | None) -> tuple[Data, Data]:
    """The source's training and test splits. If it has no test split, a fifth is held out."""
    if source is None:
        from sklearn.datasets import load_digits

        images, y = load_digits(return_X_y=True)
        x = images / 16
    else:
        from jax_impl.data.sources import NoSuchSplitError

        x, y = jax_impl.data.load(source)
        with contextlib.suppress(NoSuchSplitError):
            return (x, y), jax_impl.data.load(source, "test")
    if len(y) < 2:
        raise ValueError(f"{source} has one row, but the demo needs rows to train on and to test")
    held_out = np.random.default_rng(0).permutation(len(y)) < math.ceil(len(y) / 5)
    return (x[~held_out], y[~held_out]), (x[held_out], y[held_out])


def _with_classes_numbered(train: Data, test: Data) -> tuple[Data, Data]:
    labels = np.concatenate([train[1], test[1]])
    if labels.ndim != 1 or (labels != labels.astype(int)).any():
        raise ValueError("the demo classifies, so each row needs one label: a word or an integer")
    codes = np.unique(labels, return_inverse=True)[1]
    return (train[0], codes[: len(train[1])]), (test[0], codes[len(train[1]) :])


@contextlib.contextmanager
def _computing_in(dtype: str) -> Iterator[None]:
    """NAdam and ASGD keep some state in PyTorch's default type, whatever the model's."""
    import torch

    default = torch.get_default_dtype()
    torch.set_default_dtype(getattr(torch, dtype))
    try:
        with jax.enable_x64(dtype == "float64"):
            yield
    finally:
        torch.set_default_dtype(default)


def _train(
    side: ModuleType, net: spec.MLP, recipe: spec.Recipe, train: Data, test: Data, dtype: str
) -> Run:
    model = side.build_model(net, dtype=dtype)
    side.predict(model, test[0][:0])  # a test split of another shape fails now, not afterwards
    start = time.perf_counter()
    history = side.fit(model, recipe, train)
    seconds = time.perf_counter() - start
    return Run(history, spec.metrics.accuracy(side.predict(model, test[0]), test[1]), seconds)


def _draw(histories: dict[str, spec.History], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 4), layout="constrained")
    left, right = figure.subplots(1, 2)
    jax_impl.plots.curves(histories, ax=left)
    jax_impl.plots.gap(*histories.values(), ax=right)
    figure.savefig(path, dpi=110)
