"""What a column of text holds: numbers, dates or words. Nothing ambiguous is guessed."""

import contextlib
import re
from collections.abc import Hashable, Iterable
from typing import Literal

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from spec.messages import suggestion

Decimal = Literal[".", ","]

GAPS = ("", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "?", "-", ".")
"""Among numbers or dates, these stand for a missing value. Among words they are words."""

_THOUSANDS: dict[Decimal, str] = {".": "[, '\u202f]", ",": "[. '\u202f]"}
_NUMBER = r"[-+\u2212(]?[$€£]? ?[-+\u2212]?(?:\d[\d.,' \u202f\xa0]*|[.,]\d+)(?:[eE][-+]?\d+)?[-)]?"
_CLEARLY_DECIMAL = re.compile(r"-?(0\.\d+|[1-9]\d*\.(\d\d?|\d{4,}))")
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_TIME = r"(?:[ T,]+\d\d?:\d\d.*)?"
_YEAR_FIRST = rf"\d{{4}}[-/.]\d\d?[-/.]\d\d?{_TIME}"
_YEAR_LAST = rf"(\d\d?)(?:[-/]|\.(?=\d\d?\.\d{{4}}))(\d\d?)[-/.](?:\d{{4}}|\d\d){_TIME}"
_NAMED = rf"(?:\d\d?[ -]{_MONTH}[ ,-]+(?:\d\d)?|{_MONTH} \d\d?,? \d\d)\d\d{_TIME}"
_DATE = re.compile(f"{_YEAR_FIRST}|{_YEAR_LAST}|{_NAMED}", re.IGNORECASE)
_ID_NAME = re.compile(r"(?i:(.*[ _.-])?(id|uid|uuid|key)|index|unnamed: 0)|.*[a-z](Id|ID)")
_SAMPLE = 1000


def number_readings(text: pa.Array) -> dict[Decimal, pa.Array]:
    """The column as numbers, under each decimal mark that fits all of it.

    Codes that a number would change, such as 007 or one of 20 digits, have no reading.
    """
    first = [value for value in text[:20].to_pylist() if value]
    with contextlib.suppress(pa.ArrowInvalid):  # the usual forms, without the costly patterns
        if any(map(_CLEARLY_DECIMAL.fullmatch, first)):
            return {".": text.cast(pa.float64())}
        seems_whole = not text.null_count and all(value.lstrip("-").isdigit() for value in first)
        if seems_whole and (whole := text.cast(pa.int64())).cast(text.type).equals(text):
            return dict.fromkeys(_THOUSANDS, whole)
    if text.null_count == len(text):
        return dict.fromkeys(_THOUSANDS, text.cast(pa.float64()))
    text = pc.if_else(pc.is_in(pc.ascii_lower(text), pa.array(GAPS, text.type)), None, text)
    if not _all_match(text[:_SAMPLE], r"[^a-z]*(e[-+]?\d+)?|[-+]?inf(inity)?", empty=True):
        return {}
    if _all_match(text, r"-?(0|[1-9]\d{0,17})"):
        whole = text.cast(pa.int64())
        if whole.null_count and not _all_match(text, r"-?\d{1,15}"):
            return {}
        return dict.fromkeys(_THOUSANDS, whole)
    readings = {}
    for decimal, thousands in _THOUSANDS.items():
        digits = rf"(0|[1-9]\d{{0,17}}|[1-9]\d{{0,2}}({thousands}\d{{3}})+)"
        size = rf"({digits}([{decimal}]\d*)?|[{decimal}]\d+)(e[-+]?\d+)?|inf(inity)?"
        if _all_match(text, f"[-+\u2212]?({size})"):
            plain = text
            if not _all_match(text, r"[-+\w.]*") or decimal == ",":
                plain = pc.replace_substring_regex(text, thousands, "")
                plain = pc.replace_substring(pc.replace_substring(plain, ",", "."), "\u2212", "-")
            readings[decimal] = plain.cast(pa.float64())
    if len(readings) == 2 and readings["."].equals(readings[","]):
        readings[","] = readings["."]
    return readings


def _all_match(text: pa.Array, pattern: str, *, empty: bool = False) -> bool:
    answer = pc.all(pc.match_substring_regex(text, f"(?i)^({pattern})$")).as_py()
    return empty if answer is None else answer


def distinct_text(column: pd.Series) -> list[str]:
    """Up to a thousand of the column's values, as stripped text, without the gaps."""
    values = (str(value).strip() for value in column.dropna().unique()[:_SAMPLE])
    return [value for value in values if value.lower() not in GAPS]


def stray_among_numbers(column: pd.Series) -> str | None:
    """If the text is mostly numbers, a phrase that shows what keeps it from being numbers."""
    values = distinct_text(column)
    others = [value for value in values if not re.fullmatch(_NUMBER, value)]
    units = {re.sub(f"^{_NUMBER}(?<=[\\d ])", "#", value) for value in others}
    if len(others) > 2 and len(units) == 1 and re.fullmatch(r"#\D{1,8}", min(units)):
        return f"it holds numbers with a unit, such as {others[0]!r}"
    if 2 * len(others) >= len(values):
        return None
    odd = others or [value for value in values if not re.fullmatch(r"[-+]?[\d.]+(e.\d+)?", value)]
    return f"it holds numbers, but also {odd[0]!r}" if odd else None


def are_numbers(column: pd.Series) -> bool:
    """Whether every value is written like a number."""
    values = distinct_text(column)
    return bool(values) and all(re.fullmatch(_NUMBER, value) for value in values)


def as_dates(column: pd.Series, dayfirst: bool | None = None) -> pd.Series | None:
    """The column as times, those with a zone in UTC, or None if it does not hold dates."""
    sample = distinct_text(column)
    if 2 * sum(bool(_DATE.fullmatch(value)) for value in sample) <= len(sample):
        return None
    codes, distinct = pd.factorize(column)
    text = pd.Series(distinct.astype(str)).str.strip()
    text = text.mask(text.str.lower().isin(GAPS))
    times = pd.to_datetime(text, format="ISO8601", errors="coerce", utc=True).dt.as_unit("us")
    for value in text.dropna():
        if not _DATE.fullmatch(value):
            raise ValueError(f"column {column.name!r} holds dates, but also {value!r}; mend that")
    rest = text[times.isna()].dropna()
    if len(rest):
        dayfirst = _day_comes_first(column.name, rest, dayfirst)
        parsed = pd.to_datetime(rest, format="mixed", dayfirst=dayfirst, errors="coerce", utc=True)
        if parsed.isna().any():
            value = rest[parsed.isna()].iloc[0]
            raise ValueError(f"column {column.name!r} holds {value!r}, which is no real date")
        times[rest.index] = parsed.dt.as_unit("us")
    values = times.dt.tz_localize(None).array.take(codes, allow_fill=True)
    return pd.Series(values, column.index, name=column.name)


def _day_comes_first(name: Hashable, values: Iterable[str], stated: bool | None) -> bool:
    matches = [match for value in values if (match := re.fullmatch(_YEAR_LAST, value))]
    orders = {int(match[1]) > 12 for match in matches if max(map(int, match.groups())) > 12}
    if stated is not None and matches:
        orders.add(stated)
    if len(orders) > 1:
        raise ValueError(f"column {name!r} mixes day-first and month-first dates; use YYYY-MM-DD")
    unclear = [match[0] for match in matches if int(match[1]) != int(match[2])]
    if unclear and not orders:
        raise ValueError(
            f"column {name!r} holds {unclear[0]!r}, which could have the day or the month first; "
            "pass dayfirst= to load_table, or convert it with pandas.to_datetime(format=...)"
        )
    return True in orders


def is_named_like_an_id(column: pd.Series) -> bool:
    """Whether the name is one like "id", "customer_ID", "PlayId" or "index"."""
    return bool(_ID_NAME.fullmatch(str(column.name).strip()))


def find_columns(table: pd.DataFrame, names: Iterable[Hashable]) -> list[Hashable]:
    """The table's own names for these columns, which may differ in case, spaces or "_"."""
    if table.columns.has_duplicates:
        twice = table.columns[table.columns.duplicated()][0]
        raise ValueError(f"two columns are named {twice!r}; rename one")
    exact, alike = set(table.columns), dict[str, list[Hashable]]()
    names = list(names)
    for column in exact - set(names):
        alike.setdefault(_plain_name(column), []).append(column)
    found = []
    for name in names:
        matches = [name] if name in exact else alike.get(_plain_name(name), [])
        if len(matches) != 1:
            near = suggestion(str(name), map(str, table.columns))
            raise ValueError(
                f"column {name!r} is missing{near}; there are {listing(table.columns)}"
            )
        found.append(matches[0])
    return found


def _plain_name(name: Hashable) -> str:
    return "_".join(str(name).casefold().split())


def listing(values: Iterable[object], most: int = 30) -> str:
    """The first few values, and how many more there are."""
    shown = [repr(value) for value in values]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most} more" if shown[most:] else "")
