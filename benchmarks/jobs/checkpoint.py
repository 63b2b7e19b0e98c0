"""A checkpoint of 1 GB, against bare safetensors on the same tensors.

The target of 0.67x is 1.5 times the peer's time. Files go to the folder for temporary files.
"""

import functools
import os
from collections.abc import Callable
from pathlib import Path

import numpy as np
import safetensors.numpy

import spec
from benchmarks.harness import Job, scratch_folder

_TARGET = 0.67


@functools.cache
def _checkpoint() -> spec.Checkpoint:
    """Synthetic weights and Adam's state for them: 240 matrices of 4 MiB."""
    rng = np.random.default_rng(0)

    def matrix() -> np.ndarray:
        return rng.random((1024, 1024), np.float32)

    weights = {f"layers.{index}.weight": matrix() for index in range(80)}
    state = {
        name: {"step": np.array(1, np.float32), "exp_avg": matrix(), "exp_avg_sq": matrix()}
        for name in weights
    }
    return spec.Checkpoint(weights, optimizer=spec.Adam(), optimizer_state=state)


def _path() -> Path:
    return scratch_folder() / "run.safetensors"


def _bare_save() -> Callable[[Path], None]:
    checkpoint = _checkpoint()
    tensors = dict(checkpoint.weights)
    for name, state in checkpoint.optimizer_state.items():
        tensors |= {f"{name}.{key}": tensor for key, tensor in state.items()}
    return functools.partial(safetensors.numpy.save_file, tensors)


def _as_new(save: Callable[[Path], None]) -> Callable[[], object]:
    path = _path()

    def run() -> None:
        path.unlink(missing_ok=True)
        save(path)

    return run


def _over_old(save: Callable[[Path], None], *, flush: bool = False) -> Callable[[], object]:
    path = _path()

    def run() -> None:
        save(path)
        if flush:
            with path.open("rb+") as file:
                os.fsync(file.fileno())

    return run


def _load(load: Callable[[Path], object]) -> Callable[[], object]:
    path = _path()
    _checkpoint().save(path)
    _checkpoint.cache_clear()
    return functools.partial(load, path)


JOBS = [
    Job(
        "Save a 1 GB checkpoint as a new file",
        lambda: _as_new(_checkpoint().save),
        {"safetensors": lambda: _as_new(_bare_save())},
        _TARGET,
    ),
    Job(
        "Save a 1 GB checkpoint over the last, only ours flushed to the disk",
        lambda: _over_old(_checkpoint().save),
        {"safetensors": lambda: _over_old(_bare_save())},
        _TARGET,
        repeats=3,
    ),
    Job(
        "Save a 1 GB checkpoint over the last, both flushed to the disk",
        lambda: _over_old(_checkpoint().save),
        {"safetensors and fsync": lambda: _over_old(_bare_save(), flush=True)},
        _TARGET,
        repeats=3,
    ),
    Job(
        "Load a 1 GB checkpoint",
        lambda: _load(spec.Checkpoint.load),
        {"safetensors": lambda: _load(safetensors.numpy.load_file)},
        _TARGET,
    ),
]
