"""Lockstep's files: safetensors with a versioned JSON header, written atomically."""

import contextlib
import json
import os
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16)
import numpy as np
import safetensors
import safetensors.numpy

PathLike = str | os.PathLike[str]
Tensors = dict[str, np.ndarray]

FORMAT_VERSION = 1
_HEADER = "lockstep"


def file_path(path: PathLike) -> Path:
    """The path with `~` expanded. One that names a folder is refused."""
    file = Path(path).expanduser()
    if file.is_dir() or os.fspath(path).endswith(("/", os.sep)):
        raise IsADirectoryError(f"{path} is a folder; give the path of a file")
    return file


@contextlib.contextmanager
def replacing(path: PathLike, *, follow_link: bool = True) -> Iterator[Path]:
    """Gives a path to write to. The file takes the place of `path` only once it is whole."""
    target = file_path(path).resolve() if follow_link else file_path(path)
    if target.exists() and not target.is_file():
        raise OSError(f"{path} is a device or a pipe; give the path of a file")
    # A fixed name, so that the next write clears what a killed one left.
    staging = target.with_name(f".{target.name}.partial")
    try:
        staging.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise type(error)(error.errno, f"could not write {path}: {error.strerror}") from error
    try:
        draft = staging / f"{os.getpid()}{target.suffix}"
        yield draft
        if target.exists():  # it may only go once its successor would survive a power cut
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
        # safetensors makes its files private; the new folder's mode shows the user's umask.
        draft.chmod((target if target.exists() else staging).stat().st_mode & 0o666)
        draft.replace(target)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def write_tensors(
    path: PathLike,
    tensors: Mapping[str, np.ndarray],
    metadata: dict[str, str],
    *,
    follow_link: bool = True,
) -> None:
    """Writes a safetensors file atomically."""
    # safetensors copies an array's memory as it lies, which would scramble a transposed view.
    contiguous = {name: np.asarray(tensor, order="C") for name, tensor in tensors.items()}
    with replacing(path, follow_link=follow_link) as draft:
        try:
            safetensors.numpy.save_file(contiguous, draft, metadata)
        except safetensors.SafetensorError as error:
            raise unwritten(path, error) from error


def unwritten(path: PathLike, cause: BaseException) -> OSError:
    return OSError(f"could not write {path}, which is left as it was: {cause}")


def write(
    path: PathLike, kind: str, fields: Mapping[str, Any], tensors: Mapping[str, np.ndarray]
) -> None:
    """Stores tensors and JSON fields. An array that has several names is stored once."""
    first_name: dict[int, str] = {}
    for name, tensor in tensors.items():
        first_name.setdefault(id(tensor), name)
    index = {name: first_name[id(tensor)] for name, tensor in tensors.items()}
    header = {"kind": kind, "version": FORMAT_VERSION, "tensors": index, "fields": fields}
    stored = {name: tensors[name] for name in first_name.values()}
    write_tensors(path, stored, {_HEADER: json.dumps(header)})


@contextlib.contextmanager
def reading(path: PathLike, kind: str) -> Iterator[tuple[dict[str, Any], Tensors]]:
    """Gives what `write` stored. A missing or invalid field is reported as damage to the file."""
    with _open(path) as (header, file):
        if header["kind"] != kind:
            raise ValueError(f"{path} holds a {header['kind']}, not a {kind}")
        stored = file.get_tensors()
    try:
        yield header["fields"], {name: stored[first] for name, first in header["tensors"].items()}
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        problem = f"{path} is a damaged {kind}, or needs a newer release: {error!r}"
        raise ValueError(problem) from error


def kind_of(path: PathLike) -> str:
    """What a Lockstep file holds, such as "checkpoint"."""
    with _open(path) as (header, _):
        return header["kind"]


def is_safetensors(path: PathLike) -> bool:
    """Whether the file starts as one does: with eight bytes of length, and then JSON."""
    with _existing(path).open("rb") as file:
        return file.read(9)[8:] == b"{"


def _existing(path: PathLike) -> Path:
    if not (file := file_path(path)).is_file():
        raise FileNotFoundError(f"there is no file at {path}")
    return file


@contextlib.contextmanager
def _open(path: PathLike) -> Iterator[tuple[dict[str, Any], Any]]:
    if not is_safetensors(path):
        raise ValueError(
            f"{path} is truncated, or is not a Lockstep file; "
            "one from torch.save needs `lockstep convert` first"
        )
    try:
        file = safetensors.safe_open(file_path(path), framework="np", backend="pread")
    except safetensors.SafetensorError as error:
        raise ValueError(f"{path} is truncated or damaged ({error})") from error
    with file:
        try:
            header = json.loads((file.metadata() or {})[_HEADER])
            newer = header["version"] > FORMAT_VERSION
            header["kind"] = str(header["kind"])
        except (KeyError, TypeError, ValueError):
            raise ValueError(f"{path} is a safetensors file, but not one of Lockstep's") from None
        if newer:
            raise ValueError(
                f"{path} has format version {header['version']}, newer than this release's "
                f"{FORMAT_VERSION}; upgrade jax-lockstep to open it"
            )
        yield header, file
