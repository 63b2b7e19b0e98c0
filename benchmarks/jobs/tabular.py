"""Embedding nets, against plain PyTorch loops on tensors in memory.

The Open Problems jobs have the real pairs of cell type and compound, with synthetic targets.
"""

import functools
import multiprocessing
from collections.abc import Callable
from typing import Any

import numpy as np

import jax_impl
import spec
from benchmarks.harness import Job, Setup, data_path
from spec.arrays import Rows

Data = tuple[dict[str, Rows], Rows]
Problem = tuple[spec.EmbeddingNet, spec.Recipe, Data, Data]

_SEEDS = range(16)


@functools.cache
def _open_problems() -> Problem:
    """Nine tenths of the pairs train, and the rest validate."""
    pairs = jax_impl.data.load_table(data_path("op2") / "train_pairs.csv")
    preparation = jax_impl.tabular.Preparation.learn(pairs)
    ids = preparation.apply(pairs.sample(frac=1, random_state=0))["categories"]
    targets = np.random.default_rng(0).standard_normal((len(ids), 35), np.float32)
    net = spec.EmbeddingNet(**preparation.sizes, embedding_sizes=(2, 5), hidden=(16,), outputs=35)
    recipe = spec.Recipe(loss=spec.MSE(), optimizer=spec.SGD(lr=0.1), epochs=5000)
    train, valid = (({"categories": ids[part]}, targets[part]) for part in np.s_[:552, 552:])
    return net, recipe, train, valid


@functools.cache
def _census() -> tuple[Any, Rows]:
    table = jax_impl.data.load_table(data_path("adult"))
    return table, (table.pop("income") == ">50K").to_numpy(np.int64)


def _adult(epochs: int = 1) -> Problem:
    """The network, optimizer and batches that `EmbeddingClassifier` takes by default."""
    table, labels = _census()
    preparation = jax_impl.tabular.Preparation.learn(table, bins=16)
    net = spec.EmbeddingNet(**preparation.sizes, outputs=2, dropout=0.1)
    recipe = spec.Recipe(loss=spec.CrossEntropy(), optimizer=spec.AdamW(lr=2e-3), batch_size=256)
    data = preparation.apply(table), labels
    return net, recipe.replace(epochs=epochs), data, data


def _fit(problem: Callable[[], Problem]) -> Callable[[], object]:
    net, recipe, train, _ = problem()
    return functools.partial(jax_impl.fit, jax_impl.build_model(net), recipe, train, progress=False)


def _sweep() -> Callable[[], object]:
    return functools.partial(jax_impl.sweep, *_open_problems(), seeds=_SEEDS, progress=False)


def _classifier() -> Callable[[], object]:
    estimator = jax_impl.tabular.EmbeddingClassifier(recipe=_adult(10)[1], progress=False)
    return functools.partial(estimator.fit, *_census())


def _torch_parts(net: spec.EmbeddingNet, recipe: spec.Recipe) -> tuple[Any, Any, Any]:
    """A model with no care for unseen categories, its loss and a fused optimizer."""
    import torch
    from torch import nn

    tables = nn.ModuleList(nn.Embedding(*shape) for shape in net.embedding_shapes)
    mlp, width = nn.Sequential(), net.num_features
    for size in net.hidden:
        mlp.extend([nn.Linear(width, size), nn.ReLU()])
        mlp.extend([nn.Dropout(net.dropout)] if net.dropout else [])
        width = size
    mlp.append(nn.Linear(width, net.outputs))

    def model(ids: torch.Tensor, *numbers: torch.Tensor) -> torch.Tensor:
        return mlp(torch.cat([*(t(ids[:, i]) for i, t in enumerate(tables)), *numbers], 1))

    assert recipe.optimizer is not None
    optimizer = getattr(torch.optim, type(recipe.optimizer).__name__)(
        [*tables.parameters(), *mlp.parameters()], lr=recipe.optimizer.lr, fused=True
    )
    loss = nn.MSELoss() if isinstance(recipe.loss, spec.MSE) else nn.CrossEntropyLoss()
    return model, loss, optimizer


def _torch_fit(problem: Callable[[], Problem], threads: int) -> Callable[[], object]:
    import torch

    net, recipe, (inputs, targets), _ = problem()
    tensors = [torch.tensor(array) for array in (*inputs.values(), targets)]

    def batches() -> Any:
        if recipe.batch_size is None:
            return [tensors]
        order = torch.randperm(len(targets))
        return zip(*(tensor[order].split(recipe.batch_size) for tensor in tensors), strict=True)

    def train() -> None:
        torch.set_num_threads(threads)
        model, loss, optimizer = _torch_parts(net, recipe)
        for _ in range(recipe.epochs):
            for *x, y in batches():
                optimizer.zero_grad()
                loss(model(*x), y).backward()
                optimizer.step()

    return train


def _one_torch_run(_: int) -> None:
    _torch_fit(_open_problems, threads=1)()


def _torch_sweep() -> Callable[[], object]:
    """A process on each core, since Python's lock would keep threads waiting."""
    pool = multiprocessing.get_context("spawn").Pool()
    return lambda: pool.map(_one_torch_run, _SEEDS)


def _peers(problem: Callable[[], Problem]) -> dict[str, Setup]:
    return {
        "PyTorch, 1 thread": lambda: _torch_fit(problem, threads=1),
        "PyTorch, 2 threads": lambda: _torch_fit(problem, threads=2),
    }


JOBS = [
    Job("Open Problems, 5,000 steps", lambda: _fit(_open_problems), _peers(_open_problems), 8, 3),
    Job(
        "Open Problems, a sweep of 16",
        _sweep,
        {"PyTorch, a process a core": _torch_sweep},
        target=8,
        repeats=1,
    ),
    Job("Adult, an epoch", lambda: _fit(_adult), _peers(_adult), 2.5),
    Job(
        "`EmbeddingClassifier.fit` on Adult, 10 epochs from the DataFrame",
        _classifier,
        {
            "PyTorch, 1 thread": lambda: lambda: _torch_fit(lambda: _adult(10), threads=1)(),
            "PyTorch, 2 threads": lambda: lambda: _torch_fit(lambda: _adult(10), threads=2)(),
        },
        repeats=2,
    ),
]
