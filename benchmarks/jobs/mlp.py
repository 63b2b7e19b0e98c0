"""An MLP on MNIST: `fit`, each optimizer, `predict`, and data that is read in batches."""

import functools
import os
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from flax import nnx

import jax_impl
import spec
from benchmarks import plain
from benchmarks.harness import Job, data_path, scratch_folder
from spec.arrays import Rows
from spec.optimizers import OPTIMIZERS

Call = Callable[[], object]

NET = spec.MLP(sizes=(784, 100, 10), activation="tanh")
RECIPE = spec.Recipe(loss=spec.CrossEntropy(), optimizer=spec.Adam(), batch_size=50)
FULL_RECIPE = RECIPE.replace(
    optimizer=spec.AdamW(groups=[spec.Group(params="*.bias", weight_decay=0)]),
    schedule=spec.CosineWarmup(warmup_steps=100, total_steps=1200),
    clip=spec.ClipNorm(max_norm=1.0),
)
CORES = os.cpu_count() or 1


@functools.cache
def mnist(rows: int = 60_000) -> tuple[Rows, Rows]:
    """More rows than MNIST has are repeats."""
    x, y = jax_impl.data.load(data_path("mnist"))
    x = x.reshape(len(x), -1)
    return (
        (x[:rows], y[:rows]) if rows <= len(y) else (np.resize(x, (rows, 784)), np.resize(y, rows))
    )


def fitting(net: spec.MLP, recipe: spec.Recipe, data: Callable[[], Any]) -> Call:
    model = jax_impl.build_model(net)
    return functools.partial(jax_impl.fit, model, recipe, data(), progress=False)


def training(
    name: str, net: spec.MLP = NET, recipe: spec.Recipe = RECIPE, rows: int = 60_000, **options: Any
) -> Job:
    def theirs(threads: int) -> Call:
        epoch = plain.shuffled_tensors(*mnist(rows), recipe.batch_size or rows)
        return plain.torch_loop(net, recipe, epoch, threads)

    peers = {"PyTorch": lambda: theirs(CORES), "PyTorch, 1 thread": lambda: theirs(1)}
    return Job(name, lambda: fitting(net, recipe, lambda: mnist(rows)), peers, **options)


def shaped(hidden: tuple[int, ...], batch_size: int, **options: Any) -> Job:
    net = NET.replace(sizes=(784, *hidden, 10))
    name = f"MLP {'-'.join(map(str, net.sizes))}, batch {batch_size}"
    return training(name, net, RECIPE.replace(batch_size=batch_size), **options)


def with_optimizer(kind: type[spec.Optimizer]) -> Job:
    if kind is spec.Muon:  # it takes no biases, and a step costs a hundred times another's
        recipe = RECIPE.replace(optimizer=kind())
        return training("50 steps of Muon", NET.replace(bias=False), recipe, 2500, repeats=3)
    return training(
        f"MNIST epoch, {kind.__name__}", recipe=RECIPE.replace(optimizer=kind()), repeats=3
    )


def predicting(name: str, rows: int, calls: int, peer: str) -> Job:
    def repeated(call: Callable[[Rows], object]) -> Call:
        x = mnist(rows)[0]
        return lambda: [call(x) for _ in range(calls)]

    def ours() -> Call:
        return repeated(functools.partial(jax_impl.predict, jax_impl.build_model(NET)))

    def bare() -> Call:
        graph, state = nnx.split(jax_impl.build_model(NET))
        arrays, structure = jax.tree.flatten(state)
        call = jax.jit(lambda arrays, x: nnx.merge(graph, structure.unflatten(arrays))(x))
        return repeated(lambda x: np.asarray(call(arrays, x)))

    def in_torch() -> Call:
        import torch

        model = torch.inference_mode()(plain.torch_mlp(NET))
        return repeated(lambda x: model(torch.from_numpy(x)).numpy())

    return Job(name, ours, {peer: in_torch if peer == "PyTorch" else bare})


def streaming(name: str, ours: Callable[[], Any], theirs: Callable[[], Any]) -> Job:
    def in_torch() -> Call:
        return plain.torch_loop(NET, RECIPE, theirs().__iter__, CORES)

    return Job(name, lambda: fitting(NET, RECIPE, ours), {"PyTorch": in_torch}, repeats=3)


def tensor_loader() -> Any:
    import torch
    from torch.utils.data import DataLoader, TensorDataset

    return DataLoader(TensorDataset(*map(torch.from_numpy, mnist())), 50, shuffle=True)


@functools.cache
def mapped_rows() -> Any:
    import datasets
    import pyarrow as pa

    datasets.disable_progress_bars()
    x, y = mnist()
    table = pa.table({"x": pa.FixedSizeListArray.from_arrays(x.ravel(), 784), "label": y})
    folder = scratch_folder()
    datasets.Dataset(table).save_to_disk(folder)
    return datasets.load_from_disk(folder)


def mapped_loader() -> Any:
    """Whole batches are fetched at once, which is several times faster than collating rows."""
    from torch.utils.data import BatchSampler, DataLoader, RandomSampler

    rows = mapped_rows().with_format("torch")
    batches = BatchSampler(RandomSampler(rows), 50, drop_last=False)
    return DataLoader(rows, None, sampler=batches, collate_fn=lambda b: (b["x"], b["label"]))


JOBS = [
    training("MNIST epoch", target=3, repeats=9),
    training(
        "MNIST, 10 epochs with compiling",
        recipe=RECIPE.replace(epochs=10),
        target=2,
        repeats=3,
        cold=True,
    ),
    Job(
        "MNIST epoch, against a hand-written scan",
        lambda: fitting(NET, RECIPE, mnist),
        {"`lax.scan`": lambda: plain.scan_loop(NET, *mnist(), 50)},
        target=0.9,
        repeats=15,
    ),
    training("MNIST epoch, schedule, groups and clipping", recipe=FULL_RECIPE, target=2),
    training("MNIST epoch, dropout", NET.replace(dropout=0.2), target=2),
    training("MNIST, a tenth of the rows", rows=6_000, repeats=9),
    training("MNIST, ten times the rows", rows=600_000, repeats=1),
    shaped((64,), 32, target=2),
    shaped((128,), 64, target=2),
    shaped((80, 80), 70, target=2),
    shaped((128,), 128),
    shaped((2048, 2048), 512, rows=10_240, target=1, repeats=3),
    *(with_optimizer(kind) for kind in OPTIMIZERS.values() if kind is not spec.Adam),
    predicting("`predict`, 1,000 calls on one row, against `jit`", 1, 1000, "the bare call"),
    predicting("`predict`, 1,000 calls on one row", 1, 1000, "PyTorch"),
    predicting("`predict`, 60,000 rows", 60_000, 1, "PyTorch"),
    streaming("MNIST epoch from a `DataLoader`", tensor_loader, tensor_loader),
    streaming("MNIST epoch from a memory-mapped `Dataset`", mapped_rows, mapped_loader),
]
