"""Texts as padded rows of ids, by a repository's own rules."""

import json
import reprlib
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import tokenizers
from jaxtyping import Bool, Int
from numpy.typing import ArrayLike
from tokenizers import decoders, models, normalizers, pre_tokenizers, processors

from spec import hub
from spec.arrays import check_indices
from spec.storage import PathLike

Texts = str | Iterable[str]
Side = Literal["right", "left"]
Tokens = dict[str, Int[np.ndarray, "texts tokens"]]

_SPECIAL = ("pad", "unk", "cls", "sep", "mask")
_NORMALIZER_SETTINGS = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}
# The library holds about a hundred bytes a token until the ids are read out.
_CHARACTERS_AT_ONCE = 2**19
_TEXTS_AT_ONCE = 4096


class TruncationWarning(UserWarning):
    """`count` texts had more tokens than the limit, and were cut."""

    count: int


class Tokenizer:
    """Gives the ids that transformers' tokenizer gives.

    Attributes:
        backend: The `tokenizers.Tokenizer` that does the work.
        max_length: The most tokens a text may have, the special ones included.
        special_tokens: The token for each of "pad", "unk", "cls", "sep" and "mask".
    """

    def __init__(
        self,
        backend: tokenizers.Tokenizer,
        max_length: int = 512,
        *,
        special_tokens: Mapping[str, str] | None = None,
        padding_side: Side = "right",
        truncation_side: Side = "right",
    ) -> None:
        self.backend = tokenizers.Tokenizer.from_str(backend.to_str())
        self.backend.no_padding()
        self.max_length = max_length
        self.special_tokens = {
            role: _content((special_tokens or {}).get(role), role) for role in _SPECIAL
        }
        self.pad_token, self.mask_token = self.special_tokens["pad"], self.special_tokens["mask"]
        self.padding_side, self.truncation_side = padding_side, truncation_side

    @classmethod
    def from_pretrained(cls, name_or_folder: PathLike, *, revision: str | None = None) -> Self:
        """From a repository's `tokenizer.json`, or else its `vocab.txt`."""
        folder = hub.locate(name_or_folder, revision)
        settings = hub.read_json(folder / "special_tokens_map.json", {})
        settings |= hub.read_json(folder / "tokenizer_config.json", {})
        special = {name: _content(settings.get(f"{name}_token"), name) for name in _SPECIAL}
        backend = _read_backend(folder, settings, special)
        if isinstance(backend.normalizer, normalizers.BertNormalizer):
            for theirs, ours in _NORMALIZER_SETTINGS.items():
                if theirs in settings:
                    setattr(backend.normalizer, ours, settings[theirs])
        positions = hub.read_json(folder / "config.json", {}).get("max_position_embeddings", 512)
        return cls(
            backend,
            int(min(positions, settings.get("model_max_length") or positions)),
            special_tokens=special,
            padding_side=settings.get("padding_side", "right"),
            truncation_side=settings.get("truncation_side", "right"),
        )

    def save_pretrained(self, folder: PathLike) -> None:
        """Writes `tokenizer.json` and `tokenizer_config.json`, which transformers loads."""
        settings: dict[str, Any] = {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "model_input_names": ["input_ids", "token_type_ids", "attention_mask"],
            "model_max_length": self.max_length,
            "padding_side": self.padding_side,
            "truncation_side": self.truncation_side,
        }
        for role, token in self.special_tokens.items():
            if self.backend.token_to_id(token) is not None:
                settings[f"{role}_token"] = token
        if isinstance(normalizer := self.backend.normalizer, normalizers.BertNormalizer):
            settings |= {key: getattr(normalizer, own) for key, own in _NORMALIZER_SETTINGS.items()}
        self.backend.no_truncation()
        hub.write_json(Path(folder) / "tokenizer.json", json.loads(self.backend.to_str()))
        hub.write_json(Path(folder) / "tokenizer_config.json", settings)

    def __call__(
        self,
        texts: Texts,
        pairs: Texts | None = None,
        *,
        max_length: int | None = None,
        padding: Literal["longest", "max_length"] = "longest",
        padding_side: Side | None = None,
    ) -> Tokens:
        """`input_ids`, `token_type_ids` and `attention_mask`, each with a row for each text.

        Args:
            texts: One string, or any number of them.
            pairs: A second text for each, such as the passage that goes with a question.
            max_length: In place of the tokenizer's own. Longer texts are cut, the longer of a
                pair first, and a `TruncationWarning` says how many.
            padding: What to pad the rows to.
            padding_side: In place of the tokenizer's own.
        """
        _check_choice("padding", padding, "longest", "max_length")
        padding_side = padding_side or self.padding_side
        _check_choice("padding_side", padding_side, "right", "left")
        limit = self.max_length if max_length is None else max_length
        first = as_texts(texts)
        second = None if pairs is None else as_texts(pairs, "pairs")
        if second is not None and len(second) != len(first):
            raise ValueError(f"there are {len(first)} texts, but {len(second)} pairs")
        items: Sequence[Any] = first if second is None else list(zip(first, second, strict=True))
        tokens, cut = self.rows(items, limit, padding == "max_length", padding_side)
        warn_of_cuts(int(cut.sum()), len(items), limit)
        return tokens

    def rows(
        self, items: Sequence[Any], limit: int, fills: bool = False, side: str = "right"
    ) -> tuple[Tokens, Bool[np.ndarray, " texts"]]:
        """The rows for checked texts or pairs of texts, and which of them were cut."""
        least = 1 + self.backend.num_special_tokens_to_add(bool(items) and _is_pair(items[0]))
        if limit < least:
            raise ValueError(f"max_length is {limit}, but a text needs at least {least} tokens")
        self.backend.enable_truncation(limit, direction=self.truncation_side)
        rows, cut = [], []
        for part in in_slices(items):
            for found in self.backend.encode_batch_fast(part):
                rows.append(np.array([found.ids, found.type_ids], np.int32))
                cut.append(len(found) == limit and bool(found.overflowing))
        lengths = np.array([row.shape[1] for row in rows], int)
        real = np.arange(limit if fills else lengths.max(initial=1)) < lengths[:, None]
        real = real if side == "right" else real[:, ::-1]
        ids = np.full(real.shape, self.backend.token_to_id(self.pad_token) or 0)
        types = np.zeros_like(ids)
        if rows:
            ids[real], types[real] = np.concatenate(rows, axis=1)
        tokens = {"input_ids": ids, "token_type_ids": types, "attention_mask": real.astype(int)}
        return tokens, np.array(cut, bool)

    def tokens(self, ids: Int[ArrayLike, " tokens"]) -> list[str]:
        """The vocabulary's entry for each id of one row."""
        return [self.backend.id_to_token(id_) or "" for id_ in self._checked(ids)]

    def decode(self, ids: Int[ArrayLike, " tokens"]) -> str:
        """One row as text, without its special tokens."""
        return self.backend.decode(self._checked(ids))

    def _checked(self, ids: Int[ArrayLike, " tokens"]) -> list[int]:
        row = np.asarray(ids)
        if row.ndim != 1:
            raise ValueError(f"ids has shape {row.shape}, but must be one row")
        if len(row):
            check_indices("ids", row, self.backend.get_vocab_size())
        return row.tolist()


def as_texts(texts: Texts, name: str = "texts") -> list[str]:
    """The caller's texts in a list. One string is one text."""
    if isinstance(texts, str):
        texts = [texts]
    is_table = hasattr(texts, "columns")  # iterating it would give the names of its columns
    if is_table or isinstance(texts, bytes | Mapping | Set) or not isinstance(texts, Iterable):
        raise TypeError(f"{name} must be a string or a list of them, not {type(texts).__name__}")
    listed = list(texts)
    for index, text in enumerate(listed):
        if not isinstance(text, str):
            advice = (
                "; a tokenizer takes second texts as pairs="
                if isinstance(text, tuple | list)
                else ""
            )
            raise TypeError(f"{name}[{index}] is {reprlib.repr(text)}, not a string{advice}")
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise ValueError(f"{name}[{index}] is not valid Unicode: {error}") from None
    return listed


def in_slices(items: Sequence[Any]) -> Iterator[Sequence[Any]]:
    """Consecutive texts or pairs, as many as can be tokenized at once in little memory."""
    start = characters = 0
    for end, item in enumerate(items, 1):
        characters += sum(map(len, item)) if _is_pair(item) else len(item)
        if characters >= _CHARACTERS_AT_ONCE or end in (start + _TEXTS_AT_ONCE, len(items)):
            yield items[start:end]
            start, characters = end, 0


def warn_of_cuts(count: int, total: int, limit: int) -> None:
    """Tells the caller's caller, if any texts were cut."""
    if count:
        warning = TruncationWarning(f"{count} of {total} texts were cut to {limit} tokens")
        warning.count = count
        warnings.warn(warning, stacklevel=3)


def _is_pair(item: Any) -> bool:
    return isinstance(item, tuple)


def _check_choice(name: str, value: Any, *choices: str) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}")


def _content(token: Any, role: str) -> str:
    """A special token is saved as a string, or with its options, or not at all."""
    return token["content"] if isinstance(token, Mapping) else token or f"[{role.upper()}]"


def _read_backend(
    folder: Path, settings: Mapping[str, Any], special: Mapping[str, str]
) -> tokenizers.Tokenizer:
    if (file := folder / "tokenizer.json").exists():
        try:
            return tokenizers.Tokenizer.from_file(str(file))
        except Exception as error:  # the library raises nothing narrower
            raise ValueError(f"{file} is damaged: {error}") from error
    if not (file := folder / "vocab.txt").exists():
        raise FileNotFoundError(f"{folder} has neither tokenizer.json nor vocab.txt")
    kind = settings.get("tokenizer_class") or "BertTokenizer"
    if kind not in ("BertTokenizer", "BertTokenizerFast"):
        raise ValueError(f"{folder} needs a {kind}, which is not supported without tokenizer.json")
    with file.open(encoding="utf-8") as lines:
        vocabulary = {line.rstrip("\n"): index for index, line in enumerate(lines)}
    if missing := [special[name] for name in _SPECIAL if special[name] not in vocabulary]:
        raise ValueError(f"{file} lacks the special tokens {missing}")
    backend = tokenizers.Tokenizer(models.WordPiece(vocabulary, unk_token=special["unk"]))
    backend.normalizer = normalizers.BertNormalizer()
    backend.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    backend.post_processor = processors.BertProcessing(
        *((special[name], vocabulary[special[name]]) for name in ("sep", "cls"))
    )
    backend.decoder = decoders.WordPiece()
    backend.add_special_tokens(list(special.values()))
    added = hub.read_json(folder / "added_tokens.json", {})
    options = {index: {"content": content} for content, index in added.items()}
    options |= {int(key): value for key, value in settings.get("added_tokens_decoder", {}).items()}
    backend.add_tokens([tokenizers.AddedToken(**options[index]) for index in sorted(options)])
    return backend
