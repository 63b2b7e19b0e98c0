"""Several devices, and several processes, give one device's results."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import jax_impl
import spec
from spec.parity.tolerances import Tolerance
from tests.mesh import jobs
from tests.support.agreement import assert_agree

PATIENCE_SECONDS = 600


@contextlib.contextmanager
def started(name, folder, processes):
    """Four CPU devices in all."""
    command = [sys.executable, "-m", "tests.mesh.jobs", name, folder]
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(4 // processes)}
    running = [
        subprocess.Popen(
            [*command, port, str(rank)] if processes > 1 else command,
            cwd=Path(__file__).parents[2],
            env=environment,
        )
        for rank in range(processes)
    ]
    try:
        yield running
    finally:
        for process in running:
            process.kill()
            process.wait()


def check_against_one_device(name, folder, processes):
    with started(name, folder, processes) as running:
        expected = getattr(jobs, name)(None) | {"devices": 4}
        assert [process.wait(PATIENCE_SECONDS) for process in running] == [0] * processes
    for rank in range(processes):
        assert_agree(expected, dict(np.load(folder / f"{rank}.npz")), Tolerance.FLOAT32)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["mlp", "batch_norm", "bert"])
def test_four_devices_give_one_devices_results(name, tmp_path):
    check_against_one_device(name, tmp_path, processes=1)


@pytest.mark.slow
def test_two_processes_resume_to_one_devices_end_after_one_is_killed(tmp_path):
    with started("killed", tmp_path, processes=2) as (_, second):
        assert second.wait(PATIENCE_SECONDS) == -signal.SIGKILL
    assert 0 < spec.Checkpoint.load(tmp_path / "run").history.epochs < jobs.RECIPE.epochs
    check_against_one_device("checkpointed", tmp_path, processes=2)
    assert spec.Checkpoint.load(tmp_path / "run").history.epochs == jobs.RECIPE.epochs


def test_a_mesh_must_be_one():
    with pytest.raises(TypeError, match=r"jax\.sharding\.Mesh, not int"):
        jax_impl.predict(jax_impl.build_model(jobs.NET), jobs.X, mesh=4)
