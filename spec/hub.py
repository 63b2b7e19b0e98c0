"""The files of a Hugging Face repository, from the hub or from a folder."""

import json
import re
from pathlib import Path
from typing import Any

import huggingface_hub
import safetensors
from huggingface_hub.utils.tqdm import tqdm

from spec.storage import PathLike, Tensors, replacing

_SETTINGS = ["*.json", "vocab.txt"]
_WEIGHTS = "model.safetensors"
_INDEX = f"{_WEIGHTS}.index.json"


class _LateBar(tqdm):
    """Shows nothing for files that are in the cache."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options | {"delay": 2})


def locate(name_or_folder: PathLike, revision: str | None = None, *, weights: bool = False) -> Path:
    """The folder itself, or the cached copy of a repository's settings and, if asked, `weights`."""
    if Path(name_or_folder).expanduser().is_dir():
        return Path(name_or_folder).expanduser()
    if not isinstance(name_or_folder, str) or not re.fullmatch(
        r"\w[\w.-]*(/\w[\w.-]*)?", name_or_folder
    ):
        raise FileNotFoundError(f"{name_or_folder} is neither a folder nor the name of a model")
    patterns = [*_SETTINGS, _WEIGHTS, "model-*.safetensors"] if weights else _SETTINGS
    return Path(
        huggingface_hub.snapshot_download(
            name_or_folder, revision=revision, allow_patterns=patterns, tqdm_class=_LateBar
        )
    )


def read_json(path: Path, default: Any = None) -> Any:
    """A file's content. With a `default`, the file may be absent."""
    if default is not None and not path.exists():
        return default
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is not valid JSON: {error}") from error


def write_json(path: Path, content: Any) -> None:
    with replacing(path) as draft:
        draft.write_text(json.dumps(content, indent=2) + "\n")


def read_tensors(folder: Path) -> Tensors:
    """Every tensor of the folder's one file or of its shards."""
    if (folder / _WEIGHTS).exists():
        files = [_WEIGHTS]
    elif (folder / _INDEX).exists():
        files = sorted(set(read_json(folder / _INDEX)["weight_map"].values()))
    else:
        raise FileNotFoundError(
            f"{folder} has no {_WEIGHTS}. A pytorch_model.bin is a pickle, which can run code, and "
            "is not read: load it with transformers and call save_pretrained to convert it"
        )
    tensors: Tensors = {}
    for name in files:
        if Path(name).name != name:
            raise ValueError(f"{folder / _INDEX} names a shard outside its folder: {name!r}")
        try:
            with safetensors.safe_open(folder / name, framework="np", backend="pread") as file:
                tensors |= file.get_tensors()
        except safetensors.SafetensorError as error:
            raise ValueError(f"{folder / name} is truncated or damaged: {error}") from error
    return tensors
