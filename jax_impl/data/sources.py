"""Finding a source's rows: on the hub, in a folder or in a file."""

import json
import re
from pathlib import Path

import datasets
import huggingface_hub
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from jax_impl.cells import Decimal
from jax_impl.data.delimited import read_delimited
from spec.messages import suggestion
from spec.storage import PathLike

_FORMATS = {".csv": "csv", ".tsv": "csv", ".parquet": "parquet", ".json": "json", ".jsonl": "json"}
_HUB_SECONDS = 5
_NOT_SPACE = re.compile(r"\S")


class NoSuchSplitError(ValueError):
    """The source is there, but without the split that was asked for."""


def load_table(
    source: PathLike,
    split: str = "train",
    *,
    decimal: Decimal | None = None,
    dayfirst: bool | None = None,
) -> pd.DataFrame:
    """One split of a data set, as a DataFrame.

    Args:
        source: A hub id such as "scikit-learn/iris", a folder as `datasets` lays them out, or a
            CSV, TSV, Parquet or JSON file. A file is one split, named "train". Text may be gzipped.
        split: Which part of the source to read.
        decimal: A CSV's decimal mark, needed only if its numbers could be read in two ways.
        dayfirst: Whether 01/02/2024 in a CSV is in February, needed only if no date settles it.

    Raises:
        FileNotFoundError: If the source is neither on disk nor on the hub.
        ValueError: For a missing split, or a file that is damaged or ambiguous.
    """
    return open_split(source, split, decimal, dayfirst)[0]


def open_split(
    source: PathLike, split: str, decimal: Decimal | None = None, dayfirst: bool | None = None
) -> tuple[pd.DataFrame, datasets.Features]:
    """The rows, and what the source declares about its columns, such as which hold images."""
    path = Path(source).expanduser().absolute()
    builder = None
    if path.is_file():
        kind, files = _format(path), {"train": [str(path)]}
        if kind is None:
            raise ValueError(f"{source} is not a table; the formats are {', '.join(_FORMATS)}")
    else:
        builder = datasets.load_dataset_builder(str(path) if path.is_dir() else _hub_id(source))
        kind, files = builder.name if path.is_dir() else "hub", builder.config.data_files
    if split not in files:
        raise NoSuchSplitError(
            f"{source} has no split {split!r}; it has {', '.join(map(str, files))}"
        )
    if kind in ("csv", "json"):
        tables = [_read_text(file, kind, decimal, dayfirst) for file in files[split]]
        if len({frozenset(table.columns) for table in tables}) > 1:
            raise ValueError(f"the files in {source} have different columns; name one of them")
        return pd.concat(tables, ignore_index=True), datasets.Features()
    try:
        if kind == "parquet":  # read in place, where `datasets` would first copy it to its cache
            table = pa.concat_tables(map(pyarrow.parquet.read_table, files[split]))
            declared = builder and builder.info.features
            return table.to_pandas(), declared or datasets.Features.from_arrow_schema(table.schema)
        assert builder is not None
        builder.download_and_prepare()
        rows = builder.as_dataset(split)
    except (pa.ArrowException, datasets.exceptions.DatasetGenerationError) as error:
        raise ValueError(f"{source} could not be read: {error.__cause__ or error}") from error
    return rows.to_pandas(), rows.features


def _format(path: Path) -> str | None:
    return _FORMATS.get(Path(path.name.lower().removesuffix(".gz")).suffix)


def _read_text(
    path: str, kind: str, decimal: Decimal | None, dayfirst: bool | None
) -> pd.DataFrame:
    try:
        with pa.input_stream(path) as file:
            content = file.read()
        return read_delimited(content, decimal, dayfirst) if kind == "csv" else _read_json(content)
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text; save it as UTF-8, or 'CSV UTF-8'") from error
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _read_json(content: bytes) -> pd.DataFrame:
    """An array of objects, or objects one after another.

    The parser that `datasets` uses would turn Infinity into a gap, and refuse NaN.
    """
    text, decoder = content.decode("utf-8-sig"), json.JSONDecoder()
    rows, end = [], 0
    while start := _NOT_SPACE.search(text, end):
        value, end = decoder.raw_decode(text, start.start())
        rows += value if isinstance(value, list) else [value]
    if not rows or not all(isinstance(row, dict) for row in rows):
        raise ValueError("the file must hold an object for each row, as in JSON Lines")
    if len(rows) == 1 and all(isinstance(value, dict | list) for value in rows[0].values()):
        raise ValueError("the file holds one object, not one for each row; use orient='records'")
    return pd.DataFrame(rows)


def _hub_id(source: PathLike) -> str:
    """The name of a data set on the hub, for a source that is not on disk."""
    path, name = Path(source).expanduser(), str(source)
    could_be_an_id = isinstance(source, str) and re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name)
    if not could_be_an_id or path.parent.is_dir() or _format(path):
        near = suggestion(path.name, (other.name for other in path.parent.glob("*")))
        raise FileNotFoundError(
            f"there is no file or folder at {source}{near}; a hub id has the form 'owner/name'"
        )
    try:
        # One short request: `datasets` would keep retrying for what may be a mistyped path.
        if not huggingface_hub.is_offline_mode():
            huggingface_hub.dataset_info(name, timeout=_HUB_SECONDS)
    except Exception as error:
        raise FileNotFoundError(
            f"there is no file or folder at {name}, and the hub did not give a data set of that "
            f"name ({type(error).__name__}); to use a cached copy, set HF_HUB_OFFLINE=1"
        ) from error
    return name
