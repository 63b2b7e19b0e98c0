"""Phrases that error messages share."""

import difflib
from collections.abc import Iterable


def suggestion(name: str, known: Iterable[str]) -> str:
    """` (did you mean 'x'?)` when one of the known names is close, else nothing."""
    matches = difflib.get_close_matches(name, list(known), n=1)
    return f" (did you mean {matches[0]!r}?)" if matches else ""


def bullets(heading: str, lines: Iterable[str]) -> str:
    """A heading with one indented line for each item."""
    return "\n  - ".join([f"{heading}:", *lines])
