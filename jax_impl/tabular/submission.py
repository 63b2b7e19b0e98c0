"""Predictions as a Kaggle submission file."""

import csv
import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from jax_impl.cells import find_columns
from jax_impl.tabular.regressor import EmbeddingRegressor
from spec import storage

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write_submission(
    regressor: EmbeddingRegressor,
    id_map: pd.DataFrame,
    path: storage.PathLike,
    id_column: str = "id",
) -> None:
    """Writes a CSV with each row's id and its predicted targets, in float32's digits.

    A name or an id that a spreadsheet would run as a formula gets an apostrophe before it.

    Args:
        regressor: Fitted with a DataFrame as `y`, whose names make the header. Or a pipeline.
        id_map: The rows to predict, such as `jax_impl.data.load_table("id_map.csv")`.
        path: The file to write.
        id_column: The column of `id_map` that names the rows.
    """
    if not isinstance(id_map, pd.DataFrame):
        raise TypeError("id_map must be a DataFrame; jax_impl.data.load_table reads one")
    ids = id_map[find_columns(id_map, [id_column])[0]]
    if (bad := ids.isna() | ids.duplicated()).any():
        row = int(bad.argmax())
        raise ValueError(
            f"column {id_column!r} needs a different id in each row, "
            f"but holds {ids.iloc[row]} at row {row}"
        )
    predictions = regressor.predict(id_map)
    if not isinstance(predictions, pd.DataFrame):
        raise ValueError("the header needs the targets' names: fit with a DataFrame as y")
    header = io.StringIO()
    names = [_as_text(str(name)) for name in (id_column, *predictions.columns)]
    csv.writer(header).writerow(names)
    labels = ids if ids.dtype.kind in "iuf" else ids.astype(str).map(_as_text)
    columns = [pa.array(labels), *np.ascontiguousarray(predictions.to_numpy(np.float32).T)]
    with storage.replacing(path) as draft, draft.open("wb") as file:
        file.write(header.getvalue().removesuffix("\r\n").encode() + b"\n")
        # Arrow formats millions of numbers several times faster than pandas does.
        options = pyarrow.csv.WriteOptions(include_header=False)
        pyarrow.csv.write_csv(pa.table(columns, names), file, options)


def _as_text(text: str) -> str:
    return f"'{text}" if text.lstrip(" ").startswith(_FORMULA_STARTS) else text
