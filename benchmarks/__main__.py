"""Prints one Markdown table, with a row for each job whose name holds any of the words given."""

import argparse
import multiprocessing
import pkgutil
from concurrent.futures import ProcessPoolExecutor

from benchmarks import jobs
from benchmarks.harness import Job, Result, jobs_of, run


def row(job: Job, result: Result) -> str:
    missed = " (missed)" if job.target and result.ratio < job.target else ""
    cells = [
        job.name,
        f"{result.seconds:.3g} s",
        f"{result.peer}, {result.peer_seconds:.3g} s" if result.peer else "none",
        f"**{result.ratio:.2f}x**" if result.peer else "",
        f"{job.target:g}x{missed}" if job.target else "",
        f"{result.compile_seconds:.1f} s",
        f"{result.peak_bytes / 1e9:.2f} GB",
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("words", nargs="*", default=[""])
    parser.add_argument("--repeats", type=int, help="turns for each job, in place of its own")
    options = parser.parse_args()
    print("| Job | Lockstep | Fastest peer | Ratio | Target | Compiling | Peak memory |")
    print("|---|---|---|---|---|---|---|")
    for _, module, _ in pkgutil.iter_modules(jobs.__path__):
        for index, job in enumerate(jobs_of(module)):
            if any(word.lower() in f"{module}: {job.name}".lower() for word in options.words):
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                    result = process.submit(run, module, index, options.repeats).result()
                print(row(job, result), flush=True)


if __name__ == "__main__":
    main()
