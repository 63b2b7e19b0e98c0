"""Telling one stream of data from another without reading it all."""

import contextlib
import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

SAMPLED_ROWS = 64


def spread(rows: int) -> range:
    """Evenly spaced row numbers."""
    return range(0, rows, 1 + rows // SAMPLED_ROWS)


def steady_digest(read: Callable[[], Iterable[Any]]) -> str:
    """A digest of the rows that `read` gives, over the fields that two readings agree on.

    That leaves out what a random augmentation changes, which would never match again.
    """
    first, second = _digests(read()), _digests(read())
    steady = sorted(digest for field, digest in first.items() if second.get(field) == digest)
    return hashlib.sha256(b"".join(steady)).hexdigest()


def _digests(rows: Iterable[Any]) -> dict[str, bytes]:
    digests: dict[str, Any] = {}
    for row in rows:
        for field, values in _fields(row, ""):
            digests.setdefault(field, hashlib.sha256(field.encode())).update(values.tobytes())
    return {field: digest.digest() for field, digest in digests.items()}


def _fields(row: Any, path: str) -> Iterator[tuple[str, np.ndarray]]:
    if isinstance(row, Mapping | tuple):
        for key, part in row.items() if isinstance(row, Mapping) else enumerate(row):
            yield from _fields(part, f"{path}/{key}")
        return
    # A row may hold anything that its loader can collate; only arrays have lasting bytes.
    with contextlib.suppress(TypeError, ValueError):
        if not (values := np.asarray(row)).dtype.hasobject:
            yield path, values
