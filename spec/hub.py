"""The files of a Hugging Face repository, from the hub or from a folder."""

import json
import re
from pathlib import Path
from typing import Any

import safetensors

from spec.storage import PathLike, Tensors, replacing, write_tensors

_SETTINGS = ["*.json", "vocab.txt"]
_WEIGHTS = "model.safetensors"
_INDEX = f"{_WEIGHTS}.index.json"


def locate(name_or_folder: PathLike, revision: str | None = None, *, weights: bool = False) -> Path:
    """The folder itself, or the cached copy of a repository's settings and, if asked, `weights`."""
    if (folder := Path(name_or_folder).expanduser()).is_dir():
        return folder
    if not isinstance(name_or_folder, str) or not re.fullmatch(
        r"\w[\w.-]*(/\w[\w.-]*)?", name_or_folder
    ):
        raise FileNotFoundError(f"{name_or_folder} is neither a folder nor the name of a model")
    patterns = [*_SETTINGS, _WEIGHTS, "model-*.safetensors"] if weights else _SETTINGS
    return _download(name_or_folder, revision, patterns)


def _download(name: str, revision: str | None, patterns: list[str]) -> Path:
    # In a notebook without widgets, importing the hub's progress bar prints a warning.
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import tqdm

    class LateBar(tqdm):
        """Shows nothing for files that are in the cache."""

        def __init__(self, *args: Any, **options: Any) -> None:
            super().__init__(*args, **options | {"delay": 2})

    return Path(
        snapshot_download(name, revision=revision, allow_patterns=patterns, tqdm_class=LateBar)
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
    """A link at `path` is replaced, not followed: a downloaded repository's lead into the cache."""
    with replacing(path, follow_link=False) as draft:
        draft.write_text(json.dumps(content, indent=2) + "\n")


def write_weights(folder: Path, tensors: Tensors) -> None:
    write_tensors(folder / _WEIGHTS, tensors, {"format": "pt"}, follow_link=False)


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
