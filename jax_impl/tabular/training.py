"""How the estimators train: the default recipe, the rows held out, and the neutral vector."""

import math
from typing import Any

import numpy as np
from jaxtyping import Bool, Int

import spec
from jax_impl.models import build_model
from jax_impl.state import restore, snapshot
from jax_impl.train import fit
from spec.arrays import Rows

Data = tuple[dict[str, Rows], Rows]

_FEWEST_ROWS_TO_SPLIT = 20
_MOST_ROWS_TO_REFIT = 5000
_MOST_ROWS_HELD_OUT = 50_000
_FEWEST_ROWS_TO_BIN = 2000


def bins_for(rows: int, columns: int) -> int:
    """16 bins a column, or fewer where they would add over 400 features or 256 MiB."""
    if rows < _FEWEST_ROWS_TO_BIN:
        return 0
    return min(16, min(400, 2**26 // rows) // max(1, columns))


def default_recipe(rows: int) -> spec.Recipe:
    """AdamW, in batches that grow with the table, until the validation loss stops falling."""
    batch_size = 32 if rows < 2000 else 256 if rows < 200_000 else 1024
    steps_an_epoch = math.ceil(rows / batch_size)
    every = math.ceil(10 / steps_an_epoch)
    return spec.Recipe(
        optimizer=spec.AdamW(lr=2e-3, weight_decay=0.01),
        batch_size=batch_size,
        epochs=200 * every,
        validate_every=every,
        early_stopping=spec.EarlyStopping(patience=10 if rows > 2000 else 20, min_delta=1e-4),
    )


def train(
    net: spec.EmbeddingNet,
    loss: spec.Loss,
    stated: spec.Recipe | None,
    data: Data,
    validation_fraction: float,
    seed: int,
    progress: bool,
) -> tuple[Any, spec.History]:
    """The trained model, and the history of the run that decided when to stop."""
    if not 0 <= validation_fraction < 1:
        raise ValueError(
            f"validation_fraction must be from 0 to below 1, not {validation_fraction}"
        )
    if not isinstance(stated, spec.Recipe | None):
        raise TypeError(f"recipe must be a spec.Recipe or None, not {type(stated).__name__}")
    inputs, targets = data
    default = default_recipe(len(targets))
    recipe = stated or default
    recipe = recipe.replace(
        loss=recipe.loss or loss, optimizer=recipe.optimizer or default.optimizer, seed=seed
    )
    model, history, learned = _attempt(net, recipe, data, validation_fraction, progress)
    if stated is None and learned is not data and len(targets) <= _MOST_ROWS_TO_REFIT:
        # A small table cannot spare the rows that were held out.
        final = recipe.replace(epochs=history.best_epoch, early_stopping=None)
        model, _, learned = _attempt(net, final, data, 0, progress)
    if "categories" in inputs:
        _centre_embeddings(model, learned[0]["categories"])
    return model, history


def _attempt(
    net: spec.EmbeddingNet,
    recipe: spec.Recipe,
    data: Data,
    validation_fraction: float,
    progress: bool,
) -> tuple[Any, spec.History, Data]:
    """A new model trained by the recipe, its history, and the rows that it learned from."""
    validates = bool(recipe.early_stopping or recipe.metrics)
    held = _held_out(data[1], validation_fraction * validates, recipe.seed)
    learned, valid = (_take(data, ~held), _take(data, held)) if held.any() else (data, data)
    model = build_model(net, recipe.seed)
    return (
        model,
        fit(model, recipe, learned, valid if validates else None, progress=progress),
        learned,
    )


def _take(data: Data, rows: Bool[np.ndarray, " rows"]) -> Data:
    return {name: array[rows] for name, array in data[0].items()}, data[1][rows]


def _held_out(targets: Rows, fraction: float, seed: int) -> Bool[np.ndarray, " rows"]:
    """A random share of the rows, the same share of each class, but never all of a class."""
    held = np.zeros(len(targets), bool)
    if len(targets) >= _FEWEST_ROWS_TO_SPLIT:
        fraction = min(fraction, _MOST_ROWS_HELD_OUT / len(targets))
        order = np.random.default_rng(seed).permutation(len(targets))
        classes = targets[order] if targets.dtype.kind == "i" else np.zeros(len(targets), int)
        by_class = np.argsort(classes, kind="stable")
        held[order[by_class]] = np.diff(np.floor(np.arange(len(targets) + 1) * fraction)) > 0
        held[order[np.unique(classes, return_index=True)[1]]] = False
    return held


def _centre_embeddings(model: Any, categories: Int[np.ndarray, "rows columns"]) -> None:
    """Moves each column's mean vector into the first bias, which changes no known row's output.

    An unseen category's vector of zeros then stands for the average training row.
    """
    weights = snapshot(model).weights
    means = []
    for index, ids in enumerate(categories.T):
        vectors = weights[f"features.embeddings.{index}.weight"]
        counts = np.bincount(ids, minlength=len(vectors))
        means.append(np.average(vectors, 0, counts))
        vectors -= means[-1]
        vectors[counts == 0] = 0  # met only among the rows held out, so still as it was drawn
    shift = np.concatenate(means)
    weights["mlp.layers.0.bias"] += weights["mlp.layers.0.weight"][:, : len(shift)] @ shift
    restore(spec.Checkpoint(weights), model)
