"""The file survives kills and a full disk, and a bad one gets a clear error."""

import contextlib
import json
import multiprocessing
import os
import resource
import time
import tracemalloc

import numpy as np
import pytest
import safetensors.numpy
import torch

import spec
import torch_ref
from spec import storage
from tests.support.agreement import assert_identical
from tests.training.common import RECIPE, train

SMALL = spec.Checkpoint({"w": np.arange(600.0).reshape(20, 30)})


@contextlib.contextmanager
def disk_of(size):
    """Makes a write past `size` bytes of a file fail, as on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def rewrite_header(path, change):
    with safetensors.safe_open(path, "np", backend="pread") as file:
        header, tensors = json.loads(file.metadata()["lockstep"]), file.get_tensors()
    change(header)
    safetensors.numpy.save_file(tensors, path, {"lockstep": json.dumps(header)})


def test_views_scalars_and_odd_names_come_back_as_they_were(path):
    w = SMALL.weights["w"]
    weights = {"z": w.T, "a/b": w[::2, ::-3], "é": np.array(True), "none": np.zeros((0, 3), "i1")}
    spec.Checkpoint(weights, optimizer_state={"a/b": {"sum": w}}).save(path)
    loaded = spec.Checkpoint.load(path)
    assert list(loaded.weights) == list(weights)
    assert_identical(weights, loaded.weights)
    assert_identical({"sum": w}, loaded.optimizer_state["a/b"])


def test_saving_copies_no_tensor_and_loading_copies_each_once(path):
    weights = {str(index): np.ones(2**17) for index in range(16)}
    size = sum(tensor.nbytes for tensor in weights.values())
    SMALL.save(path)
    peaks = []
    for call in (spec.Checkpoint(weights).save, spec.Checkpoint.load):
        tracemalloc.start()
        call(path)
        peaks.append(round(tracemalloc.get_traced_memory()[1] / size, 1))
        tracemalloc.stop()
    assert peaks == [0, 1]


def test_saving_keeps_a_link_and_the_files_mode(path):
    SMALL.save(path)
    path.chmod(0o640)
    (link := path.with_name("latest")).symlink_to(path)
    spec.Checkpoint({"v": np.ones(1)}).save(link)
    assert list(spec.Checkpoint.load(path).weights) == ["v"]
    assert (link.is_symlink(), path.stat().st_mode & 0o777) == (True, 0o640)


def test_a_file_is_replaced_only_by_one_that_is_on_the_disk(path, monkeypatch):
    SMALL.save(path)
    old, flushes = path.stat().st_ino, []
    monkeypatch.setattr(os, "fsync", lambda f: flushes.append((path.stat(), os.fstat(f))))
    SMALL.save(path)
    assert [(kept.st_ino, new.st_ino) for kept, new in flushes] == [(old, path.stat().st_ino)]


def test_a_full_disk_keeps_the_last_good_file(side, data, path):
    train(side, RECIPE.replace(epochs=1), data, None, path)
    content = path.read_bytes()
    with pytest.raises(OSError, match="left as it was"), disk_of(len(content) // 2):
        train(side, RECIPE, data, None, path)
    assert (path.read_bytes(), list(path.parent.iterdir())) == (content, [path])
    assert_identical(train(side, RECIPE, data), train(side, RECIPE, data, None, path))


@pytest.mark.parametrize("kept", [0, 5, 100, -1000, -1])
def test_a_truncated_file_is_called_that(path, kept):
    SMALL.save(path)
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(ValueError, match=r"run\.safetensors is truncated"):
        spec.Checkpoint.load(path)


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: torch.save({}, path), "needs `lockstep convert`"),
        (lambda path: safetensors.numpy.save_file(SMALL.weights, path), "not one of Lockstep's"),
        (spec.History(np.ones(2)).save, "holds a history, not a checkpoint"),
    ],
    ids=["torch.save", "bare safetensors", "history"],
)
def test_a_foreign_file_is_called_that(path, write, message):
    write(path)
    with pytest.raises(ValueError, match=message):
        spec.Checkpoint.load(path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda header: header.update(version=storage.FORMAT_VERSION + 1), "upgrade jax-lockstep"),
        (lambda header: header["fields"].update(optimizer={"kind": "Lion"}), "newer release.*Lion"),
        (lambda header: header["fields"].pop("buffers"), "damaged.*buffers"),
        (lambda header: header["tensors"].update(v="gone"), "damaged.*gone"),
    ],
)
def test_a_newer_or_damaged_header_is_called_that(path, change, message):
    SMALL.save(path)
    rewrite_header(path, change)
    with pytest.raises(ValueError, match=f"(?s){message}"):
        spec.Checkpoint.load(path)


WIDE = spec.MLP(sizes=(4, 500, 500, 3), dropout=0.1)


def train_wide(epochs, data, path=None, callback=None):
    recipe = RECIPE.replace(epochs=epochs, optimizer=spec.Adam(), batch_size=20)
    return train(torch_ref, recipe, data, None, path, net=WIDE, callback=callback)


def train_until_killed(data, path, started):
    """Saves after every step, so that many kills land in a write."""
    patch = pytest.MonkeyPatch()
    patch.setattr("spec.training.guards.Budget.due", True)
    patch.setattr("spec.training.engine.Engine.stride_seconds", 0)
    train_wide(10**6, data, path, lambda _: started.send_bytes(b""))


@pytest.mark.slow
def test_a_run_killed_at_20_random_moments_always_resumes(data, path):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, "torch._dynamo"])
    steps, in_a_write = [0], 0
    for delay in np.random.default_rng(0).uniform(0, 0.15, 20):
        heard, started = context.Pipe(duplex=False)
        child = context.Process(target=train_until_killed, args=(data, path, started))
        child.start()
        started.close()
        try:
            heard.recv_bytes()
            time.sleep(delay)
        finally:
            child.kill()
            child.join()
        in_a_write += len(list(path.parent.iterdir())) > 1
        steps.append(len(spec.Checkpoint.load(path).history.losses))
    assert (np.diff(steps) > 0).all()
    assert in_a_write
    epochs = spec.Checkpoint.load(path).history.epochs + 2
    assert_identical(train_wide(epochs, data), train_wide(epochs, data, path))
    assert list(path.parent.iterdir()) == [path]
