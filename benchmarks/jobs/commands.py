"""The `lockstep` command, from start to exit, on 100 MB of synthetic weights."""

import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np

import spec
from benchmarks.harness import Job, scratch_folder


def _command(line: str, note: str = "on 100 MB") -> Job:
    def setup() -> Callable[[], object]:
        folder, rng = scratch_folder(), np.random.default_rng(0)
        weights = {f"{i}.weight": rng.random((1000, 1000), np.float32) for i in range(25)}
        spec.Checkpoint(weights).save(folder / "run")
        command = [Path(sys.executable).with_name("lockstep"), *line.split()]
        return lambda: subprocess.run(command, cwd=folder, check=True, capture_output=True)

    return Job(f"`lockstep {line.split()[0]}` {note}", setup, {}, repeats=1)


JOBS = [
    _command("demo", "on the digits, in both frameworks"),
    _command("convert run run.pt --force"),
    _command("inspect run"),
    _command("diff run run"),
]
