"""CSV files as people and spreadsheets save them."""

import collections
import csv
import itertools
import re
import unicodedata
import warnings
from collections.abc import Iterable, Iterator
from typing import TextIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from jax_impl import cells

_SEPARATORS = ",;\t|"
_SAMPLE_LINES = 100
_CELLS_AT_ONCE = 2**18
_TOTAL = re.compile(r"(grand )?(totals?|sum):?", re.IGNORECASE)

Row = tuple[int, list[str]]
"""A line number and the fields there."""


def read_delimited(
    file: TextIO, decimal: cells.Decimal | None, dayfirst: bool | None
) -> pd.DataFrame:
    """Reads a table, whatever its separator, title lines and empty rows."""
    sample = list(itertools.islice(file, _SAMPLE_LINES))
    separator = max(_SEPARATORS, key=lambda one: _shape(sample, one))
    rows = _rows(itertools.chain(sample, file), separator)
    table = _typed(_columns(rows, _shape(sample, separator)[-1]), separator, decimal, dayfirst)
    _check_last_row(table)
    return table


def _shape(sample: list[str], separator: str) -> tuple[int, int]:
    """How many rows the separator splits into the most usual number of fields, and that number."""
    rows = csv.reader(
        (line[: 2**22] for line in sample), delimiter=separator, skipinitialspace=True
    )
    try:
        widths = [len(row) for row in rows if "".join(row).strip()]
    except csv.Error:  # a line so long that this cannot be its separator
        widths = []
    counts = collections.Counter(widths)
    width = max(counts, key=lambda width: (counts[width] * width, width), default=1)
    return counts[width] * (width > 1) - (widths[:1] == [1] and width > 1), width


def _rows(lines: Iterable[str], separator: str) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line = 1
    try:
        for fields in reader:
            if fields and (fields[0].strip() or "".join(fields).strip()):
                yield line, fields
            line = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"line {line} has a stray or unclosed quote ({error})") from None


def _columns(rows: Iterator[Row], width: int) -> dict[str, pa.Array]:
    """Each column's text under its name. An empty cell is null."""
    line, header = _header(rows, width)
    width = len(header)
    # Dashes under the header are a rule or a row of absent units, not a row of gaps.
    rows = itertools.dropwhile(lambda row: not "".join(row[1]).strip("- "), rows)
    chunks, pending = [], list[str]()
    for number, fields in rows:
        if len(fields) != width:
            if (len(fields) < width and any(header[len(fields) :])) or any(fields[width:]):
                raise ValueError(
                    f"line {number} has {len(fields)} fields, but the header on line {line} has "
                    f"{width}: {str(fields)[:80]}; mend or delete that line"
                )
            fields = (fields + [""] * width)[:width]
        pending += fields
        if len(pending) >= _CELLS_AT_ONCE:
            chunks.append(_tidy(pending))
            pending = []
    text = pa.concat_arrays([*chunks, _tidy(pending)])
    if not len(text):
        raise ValueError("there are no rows below the header")
    columns = {}
    for position, name in enumerate(_tidy(header).to_pylist()):
        column = text.take(np.arange(position, len(text), width))
        if name is None and column.null_count == len(column):
            continue
        if name is None and position:
            raise ValueError(
                f"column {position + 1} has no name on line {line}; "
                "the header must be one row, with a name for each column"
            )
        if name in columns:
            raise ValueError(f"two columns on line {line} are named {name!r}; rename one")
        columns[name or "index"] = column
    return columns


def _header(rows: Iterator[Row], width: int) -> Row:
    """The first row that is not a title or a note above the table."""
    for line, fields in rows:
        is_title = width > 1 and not any(field.strip() for field in fields[1:])
        if is_title or fields[0].lower() == "sep=":
            continue
        if len(fields) >= width:
            if all(re.fullmatch(r"-?\d*\.\d+(e.\d+)?", field) for field in fields):
                raise ValueError(f"line {line} holds numbers; add a header that names the columns")
            return line, fields
        if len(fields) > 2:  # more than a label with its value
            return line, fields
    raise ValueError("the file is empty, or has no header")


def _tidy(fields: list[str]) -> pa.Array:
    text = pa.array(fields, pa.large_string())
    if pc.all(pc.string_is_ascii(text)).as_py() is False:
        composed = [unicodedata.normalize("NFC", field).replace("\xa0", " ") for field in fields]
        text = pa.array(composed, pa.large_string())
    text = pc.utf8_trim_whitespace(text)
    return pc.if_else(pc.equal(text, ""), None, text)


def _typed(
    columns: dict[str, pa.Array],
    separator: str,
    decimal: cells.Decimal | None,
    dayfirst: bool | None,
) -> pd.DataFrame:
    readings = {name: cells.number_readings(text) for name, text in columns.items()}
    settled = {next(iter(found)) for found in readings.values() if len(found) == 1}
    if decimal is None and len(settled) == 1:
        (decimal,) = settled
    typed = {}
    for name, text in columns.items():
        if found := readings[name]:
            typed[name] = _choose(name, text, found, separator, decimal)
        elif pc.all(pc.match_substring_regex(text, "(?i)^(true|false)$")).as_py():
            flags = text.cast(pa.bool_())
            typed[name] = flags.cast(pa.float64()) if flags.null_count else flags
        else:
            typed[name] = text.to_pandas()
            if (dates := cells.as_dates(typed[name].rename(name), dayfirst)) is not None:
                typed[name] = dates
            elif stray := cells.stray_among_numbers(typed[name]):
                warnings.warn(f"column {name!r} is left as text: {stray}", stacklevel=2)
    return pd.DataFrame({name: _series(values) for name, values in typed.items()})


def _series(values: pa.Array | pd.Series) -> np.ndarray | pd.Series:
    return values.to_numpy(zero_copy_only=False) if isinstance(values, pa.Array) else values


def _choose(
    name: str,
    text: pa.Array,
    readings: dict[cells.Decimal, pa.Array],
    separator: str,
    decimal: cells.Decimal | None,
) -> pa.Array:
    first, *others = readings.values()
    if not others or first is others[0]:
        return first
    # Only where commas may be decimal marks does anyone write a thousand as 1.000.
    if decimal is None and separator != ";" and not pc.any(pc.match_substring(text, ",")).as_py():
        decimal = "."
    if decimal is None:
        example = text.filter(pc.match_substring_regex(text, "[.,]"))[0].as_py()
        raise ValueError(
            f"column {name!r} holds {example}, whose mark could set off decimals or thousands; "
            "pass decimal='.' or decimal=',' to load_table"
        )
    return readings[decimal]


def _check_last_row(table: pd.DataFrame) -> None:
    labels = [cell for cell in table.iloc[-1] if isinstance(cell, str) and _TOTAL.fullmatch(cell)]
    if labels and not table.iloc[:-1].isin(labels).any(axis=None):
        numbers = table.select_dtypes("number")
        if numbers.empty or np.isclose(numbers.iloc[:-1].sum(), numbers.iloc[-1], rtol=1e-3).any():
            raise ValueError(f"the last row, {labels[0]!r}, sums the others up; delete it")
