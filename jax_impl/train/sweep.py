"""Many seeds or settings of one model and recipe, side by side."""

import itertools
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from flax import nnx
from jaxtyping import Float
from numpy.typing import DTypeLike
from tqdm import tqdm

import spec
from jax_impl.losses import LossFunction
from jax_impl.models import build_model
from jax_impl.threads import carrying_jax_context
from jax_impl.train.engine import JaxEngine
from spec.base import Spec
from spec.messages import suggestion
from spec.training.batches import Steps
from spec.training.loop import Loop
from spec.training.streams import is_stream

if TYPE_CHECKING:
    import pandas as pd

Builder = Callable[[int], nnx.Module]


class _Run(NamedTuple):
    settings: dict[str, Any]
    model: spec.Model | Builder
    recipe: spec.Recipe


def sweep(
    model: spec.Model | Builder,
    recipe: spec.Recipe,
    train: Any,
    valid: Any,
    *,
    seeds: Iterable[int] | None = None,
    grid: Mapping[str, Iterable[Any]] | None = None,
    dtype: DTypeLike = "float32",
    loss: LossFunction | None = None,
    workers: int | None = None,
    progress: bool = True,
) -> "pd.DataFrame":
    """Trains every combination of settings with every seed, and gives a row for each run.

    A run is exactly `fit(build_model(model, seed), recipe.replace(seed=seed), train, valid)`.
    Runs that differ only in seed, learning rate or weight decay share one compiled program.

    Args:
        model: A description, or a function from a seed to a new `nnx.Module` of your own.
        recipe: What the grid does not change.
        train: As for `fit`.
        valid: As for `fit`.
        seeds: By default, only the recipe's.
        grid: Values for fields of the recipe, such as "batch_size" or "optimizer.lr", and of the
            model, such as "model.dropout". "optimizer" or "model" alone swaps the whole.
        dtype: The type of the weights, if `model` is a description.
        loss: As for `fit`.
        workers: Runs at a time, each on a thread. By default one for each CPU core, up to 8, but
            only one for a stream, whose position the runs would share.
        progress: Whether a sweep of over two seconds shows a progress bar.

    Returns:
        The settings, "seed", "epoch", the validation "loss" and the recipe's metrics, all for the
        weights that the run ends with. A run that blew up has NaN there, and says so in "error".
    """
    import pandas as pd

    if valid is None:
        raise ValueError("a sweep reports validation results, so it needs valid=(inputs, targets)")
    if isinstance(train, Iterator) or isinstance(valid, Iterator):
        raise ValueError("every run reads the data anew, so it cannot be a generator or iterator")
    if workers is None:
        workers = 1 if is_stream(train) or is_stream(valid) else min(8, os.cpu_count() or 1)
    runs = _plan(model, recipe, seeds, grid or {})
    stop = threading.Event()
    in_callers_context = carrying_jax_context(_result)
    with ThreadPoolExecutor(workers) as pool:
        try:
            futures = [
                pool.submit(in_callers_context, run, train, valid, dtype, loss, stop)
                for run in runs
            ]
            finished = as_completed(futures)
            for future in tqdm(
                finished, total=len(runs), unit="run", delay=2, disable=not progress
            ):
                future.result()
        finally:
            stop.set()
            pool.shutdown(cancel_futures=True)
    table = pd.DataFrame([future.result() for future in futures])
    return table[sorted(table.columns, key=lambda name: name == "error")]


def _plan(
    model: spec.Model | Builder,
    recipe: spec.Recipe,
    seeds: Iterable[int] | None,
    grid: Mapping[str, Iterable[Any]],
) -> list[_Run]:
    """Every run, validated before the first one starts."""
    if isinstance(model, nnx.Module) or not (isinstance(model, spec.Model) or callable(model)):
        raise TypeError(
            "each run needs a new model: pass a description such as spec.MLP, "
            f"or a function of the seed, not {type(model).__name__}"
        )
    if not isinstance(recipe, spec.Recipe):
        raise TypeError(f"recipe must be a spec.Recipe, not {type(recipe).__name__}")
    if "seed" in grid:
        raise ValueError("give the seeds as seeds=, not in the grid")
    if not isinstance(model, spec.Model):
        model = _always_new(model)
    axes = {}
    for name, values in {**grid, "seed": [recipe.seed] if seeds is None else seeds}.items():
        is_list = isinstance(values, Iterable) and not isinstance(values, str | Spec)
        axes[name] = (
            [v.item() if isinstance(v, np.generic) else v for v in values] if is_list else []
        )
        if not axes[name]:
            raise ValueError(f"{name!r} needs a list of one or more values, not {values!r}")
    runs = []
    for values in itertools.product(*axes.values()):
        settings = dict(zip(axes, values, strict=True))
        changes = _nested(settings)
        its_model = _changed(changes.pop("model", {}), model)
        runs.append(_Run(settings, its_model, _changed(changes, recipe)))
    return runs


def _always_new(build: Builder) -> Builder:
    """A module that is handed out twice would start its second run already trained."""
    built: weakref.WeakValueDictionary[int, nnx.Module] = weakref.WeakValueDictionary()
    lock = threading.Lock()

    def checked(seed: int) -> nnx.Module:
        module = build(seed)
        with lock:
            if id(module) in built:
                raise ValueError(
                    "the function gave the same module for two runs; build a new one in it, "
                    "or return nnx.clone(model)"
                )
            built[id(module)] = module
        return module

    return checked


def _nested(settings: dict[str, Any]) -> dict[str | None, Any]:
    """Dotted paths as a tree. A node's own value is under None."""
    tree: dict[str | None, Any] = {}
    for path, value in settings.items():
        node = tree
        for name in path.split("."):
            node = node.setdefault(name, {})
        node[None] = value
    return tree


def _changed(changes: dict[str | None, Any], value: Any) -> Any:
    """Changes a description's fields all at once, since some are only valid together."""
    value = changes.get(None, value)
    fields = dict(value) if isinstance(value, Spec) else {}
    names = [name for name in changes if name is not None]
    for name in names:
        if name not in fields:
            raise ValueError(
                f"the grid sets {name!r}, but {type(value).__name__} has no such field"
                f"{suggestion(name, fields)}; paths are like 'optimizer.lr' or 'model.dropout'"
            )
    return value.replace(**{n: _changed(changes[n], fields[n]) for n in names}) if names else value


class _StoppableEngine(JaxEngine):
    """Ctrl-C reaches only the main thread, which passes it on through `stop`."""

    stop: threading.Event

    def run(self, steps: Steps) -> Float[np.ndarray, " steps"]:
        if self.stop.is_set():
            raise CancelledError
        return super().run(steps)


def _result(
    run: _Run,
    train: Any,
    valid: Any,
    dtype: DTypeLike,
    loss: LossFunction | None,
    stop: threading.Event,
) -> dict[str, Any]:
    settings, model, recipe = run
    if recipe.early_stopping is None:  # only the last validation is reported
        recipe = recipe.replace(validate_every=recipe.epochs)
    module = (
        build_model(model, recipe.seed, dtype)
        if isinstance(model, spec.Model)
        else model(recipe.seed)
    )
    engine = _StoppableEngine(module, recipe, loss, None, None)
    engine.stop = stop
    # A grid over losses must not collide with the column of validation losses.
    row = {"recipe.loss" if name == "loss" else name: value for name, value in settings.items()}
    try:
        history = Loop(engine, train, valid, None).run(None, progress=False)
    except spec.NonFiniteLossError as error:
        scores = dict.fromkeys(["epoch", "loss", *recipe.metrics], np.nan)
        return row | scores | {"error": str(error)}
    kept = history.valid["epoch"].index(history.best_epoch or history.epochs)
    return row | {name: column[kept] for name, column in history.valid.items()}
