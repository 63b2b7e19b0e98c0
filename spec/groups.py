"""Parameter groups: settings for the parameters whose PyTorch names match a pattern."""

import fnmatch
import glob
from collections.abc import Iterable, Sequence
from typing import Any

import pydantic

from spec.base import Spec


class Group(Spec):
    """Optimizer settings for some parameters: `Group(params="*.bias", weight_decay=0)`.

    `params` is one pattern or several, in which `*` stands for any text and `|` separates
    alternatives. `frozen=True` leaves the parameters untouched, unless a later group says
    `frozen=False`. Any other keyword replaces the optimizer's setting of that name.
    """

    model_config = pydantic.ConfigDict(extra="allow")

    params: tuple[str, ...] = pydantic.Field(min_length=1)
    frozen: bool | None = None

    @pydantic.model_validator(mode="before")
    @classmethod
    def _use_plain_values(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        fields = {key: _plain(value) for key, value in fields.items()}
        if isinstance(fields.get("params"), str):
            fields["params"] = (fields["params"],)
        return fields

    @property
    def settings(self) -> dict[str, Any]:
        return self.model_extra or {}


def _plain(value: Any) -> Any:
    """What can be hashed and written as JSON: tuples for lists, and Python's numbers."""
    value = value.tolist() if hasattr(value, "tolist") else value
    return tuple(map(_plain, value)) if isinstance(value, list | tuple) else value


def matches(pattern: str, names: Iterable[str]) -> bool:
    """Whether the pattern matches any of a parameter's names."""
    return any(fnmatch.fnmatchcase(name, part) for name in names for part in pattern.split("|"))


def exactly(names: Sequence[str]) -> str:
    """The pattern for just the parameter that has these names."""
    return "|".join(glob.escape(name).replace("|", "?") for name in names)
