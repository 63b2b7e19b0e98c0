"""Reading and grouping data. The tables are synthetic."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

import jax_impl
from benchmarks.harness import Job, data_path, scratch_folder


def _statements(rows: int) -> Any:
    import pandas as pd

    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(rows, 8)).round(4)).add_prefix("amount ")
    table["customer"], table["month"] = np.divmod(rng.permutation(rows), 10)
    table["plan"] = rng.choice(["basic", "gold", "student"], rows)
    return table


def _grouping(rows: int) -> Job:
    def ours() -> Callable[[], object]:
        table = _statements(rows)
        preparation = jax_impl.tabular.Preparation.learn(table.drop(columns=["customer", "month"]))
        return lambda: jax_impl.tabular.group_rows(table, preparation, "customer", "month")

    return Job(f"`group_rows` on {rows:,} rows", ours, {}, repeats=3)


@functools.cache
def _csv() -> str:
    path = scratch_folder() / "statements.csv"
    _statements(300_000).to_csv(path, index=False)
    return str(path)


def _pandas_reading() -> Callable[[], object]:
    import pandas as pd

    return functools.partial(pd.read_csv, _csv())


def _datasets_decoding() -> Callable[[], object]:
    import datasets

    rows = datasets.load_dataset(str(data_path("mnist")), split="test", cache_dir=scratch_folder())
    return lambda: rows.with_format("numpy")[:]["image"] / np.float32(255)


JOBS = [
    _grouping(100_000),
    _grouping(1_000_000),
    Job(
        "`load_table` on a CSV of 300,000 rows",
        lambda: functools.partial(jax_impl.data.load_table, _csv()),
        {"pandas": _pandas_reading},
        repeats=3,
    ),
    Job(
        "`load` on MNIST's 10,000 test images",
        lambda: functools.partial(jax_impl.data.load, data_path("mnist"), "test"),
        {"`datasets`": _datasets_decoding},
        repeats=3,
    ),
]
