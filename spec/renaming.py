"""Rename maps, for two models that name the same parts differently."""

from collections.abc import Iterable, Mapping

from spec.messages import suggestion


def rename(names: Iterable[str], mapping: Mapping[str, str]) -> dict[str, str]:
    """The new name of each dotted name.

    A key of `mapping` is a whole name or the start of one, up to a dot; the longest key wins.
    `{"features.0": "conv1"}` turns `features.0.weight` into `conv1.weight`. The empty key stands
    for the root, and the empty value drops a prefix.
    """
    names = list(names)
    for old in mapping:
        if not any(_starts(name, old) for name in names):
            raise ValueError(f"the rename map's {old!r} matches no name{suggestion(old, names)}")
    renamed = {}
    for name in names:
        old = max((old for old in mapping if _starts(name, old)), key=len, default="")
        renamed[name] = f"{mapping.get(old, '')}.{name.removeprefix(old).lstrip('.')}".strip(".")
    source: dict[str, str] = {}
    for name, new in renamed.items():
        if source.setdefault(new, name) != name:
            raise ValueError(f"the rename map sends both {source[new]!r} and {name!r} to {new!r}")
    return renamed


def _starts(name: str, prefix: str) -> bool:
    return prefix in ("", name) or name.startswith(f"{prefix}.")
