"""CSV files as people and spreadsheets save them."""

import collections
import csv
import io
import itertools
import re
import unicodedata
import warnings
from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from jax_impl import cells

_SEPARATORS = ",;\t|"
_SAMPLE_LINES = 100
_CELLS_AT_ONCE = 2**18
_PLAIN_NUMBER = re.compile(r"-?\d*[.,]?\d+([eE][-+]?\d+)?")
_TOTAL = re.compile(r"(grand )?(totals?|sum):?", re.IGNORECASE)

Row = tuple[int, list[str]]
"""A line number and the fields there."""


def read_delimited(
    content: bytes, decimal: cells.Decimal | None, dayfirst: bool | None
) -> pd.DataFrame:
    """Reads a table, whatever its separator, title lines and empty rows."""
    file = io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig")
    sample = list(itertools.islice(file, _SAMPLE_LINES))
    shapes = {one: _shape(sample, one) for one in _SEPARATORS}
    separator = max(shapes, key=shapes.__getitem__)
    rows = _rows(itertools.chain(sample, file), separator)
    header = _header(rows, shapes[separator][1])
    # Dashes under the header are a rule or a row of absent units, not a row of gaps.
    first = next((row for row in rows if "".join(row[1]).strip("- ")), None)
    if first is None:
        raise ValueError("there are no rows below the header")
    columns = _all_at_once(content, separator, first[0], len(header[1]))
    columns = columns or _row_by_row(itertools.chain([first], rows), header)
    table = _typed(_named(columns, header), separator, decimal, dayfirst)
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
        raise ValueError(f"line {line} has a stray quote or a huge field ({error})") from None


def _all_at_once(content: bytes, separator: str, line: int, width: int) -> list[pa.Array] | None:
    """Each column's text from that line on, by Arrow's far faster parser, if the rows are regular.

    Arrow passes over a stray quote in silence, so any sign of one gives None too.
    """
    names = [str(position) for position in range(width)]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(content),
            pyarrow.csv.ReadOptions(skip_rows=line - 1, column_names=names, block_size=2**24),
            pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=True),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
        )
    except pa.ArrowInvalid:
        return None
    text = pa.concat_arrays([chunk for column in table.columns for chunk in column.chunks])
    quotes = content.count(b'"') if b'"' in content else 0
    if quotes % 2 or (quotes and pc.any(pc.match_substring_regex(text, '["\r\n]')).as_py()):
        return None
    text, rows = _tidy(text), len(table)
    if np.asarray(text.is_null()).reshape(width, rows).all(0).any():
        return None
    return [text[start : start + rows] for start in range(0, len(text), rows)]


def _row_by_row(rows: Iterable[Row], header: Row) -> list[pa.Array]:
    """Each column's text, or an error that names the line."""
    line, names = header
    width = len(names)
    chunks, pending = [], list[str]()
    for number, fields in rows:
        if len(fields) != width:
            if (len(fields) < width and any(names[len(fields) :])) or any(fields[width:]):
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
    return [text.take(np.arange(position, len(text), width)) for position in range(width)]


def _named(unnamed: list[pa.Array], header: Row) -> dict[str, pa.Array]:
    line, names = header
    columns = {}
    for position, (name, column) in enumerate(zip(_tidy(names).to_pylist(), unnamed, strict=True)):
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
            if _is_data(fields):
                raise ValueError(f"line {line} holds numbers; add a header of words above them")
            return line, fields
        if len(fields) > 2:  # more than a label with its value
            return line, fields
    raise ValueError("the file is empty, or has no header")


def _is_data(fields: list[str]) -> bool:
    """Whether a third are numbers, and not a series that could name columns, as years do."""
    numbers = [float(f.replace(",", ".")) for f in fields if _PLAIN_NUMBER.fullmatch(f.strip())]
    if 3 * len(numbers) < len(fields) or numbers == list(range(len(numbers))):
        return False
    if all(number in range(1800, 2200) for number in numbers):
        return False
    steps = np.diff(numbers)
    is_series = len(steps) > 1 and ((steps > 0).all() or np.allclose(steps, steps[0] or 1))
    return not (is_series and not _PLAIN_NUMBER.fullmatch(fields[0].strip()))


def _tidy(fields: list[str] | pa.Array) -> pa.Array:
    """Without outer spaces, with accents composed, and with null for an empty cell."""
    text = pa.array(fields, pa.large_string())
    foreign = pc.invert(pc.string_is_ascii(text))
    if foreign.true_count:
        words = text.filter(foreign).to_pylist()
        composed = [unicodedata.normalize("NFC", word).replace("\xa0", " ") for word in words]
        text = pc.replace_with_mask(text, foreign, pa.array(composed, text.type))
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
