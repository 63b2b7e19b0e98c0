"""Timing one job, with ours and its peers taking turns."""

import importlib
import math
import os
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

import jax

Setup = Callable[[], Callable[[], object]]
"""Loads what a contestant needs, untimed, and gives the call to time. That must end its work."""

_folders: list[tempfile.TemporaryDirectory[str]] = []


class Job(NamedTuple):
    """One row of the table. With `cold`, each of our timed calls compiles anew."""

    name: str
    ours: Setup
    peers: Mapping[str, Setup]
    target: float | None = None
    repeats: int = 5
    cold: bool = False


class Result(NamedTuple):
    """Times are medians, and `ratio` is the median of the ratios within each turn."""

    seconds: float
    compile_seconds: float
    peak_bytes: int
    peer: str | None = None
    peer_seconds: float = math.nan
    ratio: float = math.nan


def data_path(name: str) -> Path:
    if "LOCKSTEP_DATA" not in os.environ:
        sys.exit("set LOCKSTEP_DATA to the folder of data sets described in docs/benchmarks.md")
    return Path(os.environ["LOCKSTEP_DATA"]) / name


def scratch_folder() -> Path:
    """A new folder that lasts until the process ends."""
    _folders.append(tempfile.TemporaryDirectory())
    return Path(_folders[-1].name)


def jobs_of(module: str) -> list[Job]:
    return importlib.import_module(f"benchmarks.jobs.{module}").JOBS


def run(module: str, index: int, repeats: int | None) -> Result:
    job = jobs_of(module)[index]
    return measure(job._replace(repeats=repeats or job.repeats))


def measure(job: Job) -> Result:
    """Call in a fresh process: the peak memory is the process's, read before any peer runs."""
    ours = job.ours()
    compile_seconds = _compile_seconds(ours)
    peak = _peak_bytes()
    peers = {name: setup() for name, setup in job.peers.items()}
    for peer in peers.values():
        peer()
    our_times, times = [], {name: [] for name in peers}
    for _ in range(job.repeats):
        if job.cold:
            jax.clear_caches()
        our_times.append(_seconds(ours))
        for name, peer in peers.items():
            times[name].append(_seconds(peer))
    result = Result(statistics.median(our_times), compile_seconds, peak)
    if not peers:
        return result
    best = min(times, key=lambda name: statistics.median(times[name]))
    ratio = statistics.median(t / o for t, o in zip(times[best], our_times, strict=True))
    return result._replace(peer=best, peer_seconds=statistics.median(times[best]), ratio=ratio)


def _peak_bytes() -> int:
    """Of this process, or of the largest command that it ran."""
    unit = 1 if sys.platform == "darwin" else 1024
    who = resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN
    return unit * max(resource.getrusage(each).ru_maxrss for each in who)


def _seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def _compile_seconds(call: Callable[[], object]) -> float:
    """Runs the call, and gives the time that JAX spent tracing, lowering or compiling."""
    spans = []

    def listen(event: str, start: float, end: float, **_: object) -> None:
        if event.startswith("/jax/core/compile/"):
            spans.append((start, end))

    jax.monitoring.register_event_time_span_listener(listen)
    call()
    jax.monitoring.unregister_event_time_span_listener(listen)
    total = covered = 0.0
    for start, end in sorted(spans):  # they nest, so their sum would count twice
        total += max(0.0, end - max(start, covered))
        covered = max(covered, end)
    return total
