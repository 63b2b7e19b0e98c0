"""Sentence vectors, as a sentence-transformers repository defines them."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from jaxtyping import Bool, Float
from tokenizers import normalizers
from tqdm import tqdm

from jax_impl.models.bert import Bert
from jax_impl.precision import require_dtype
from jax_impl.pretrained import from_pretrained, save_pretrained
from jax_impl.text.tokenizer import Texts, Tokenizer, as_texts, in_slices, warn_of_cuts
from jax_impl.train.predict import at_tokens
from spec import hub
from spec.pretrained import bert_config
from spec.storage import PathLike

Pooling = Callable[[Float[np.ndarray, "tokens hidden"]], Float[np.ndarray, " hidden"]]

# In the order in which sentence-transformers joins them.
_POOLINGS: dict[str, Pooling] = {
    "cls": lambda x: x[0],
    "max": lambda x: x.max(0),
    "mean": lambda x: x.sum(0) / len(x),
    "mean_sqrt_len_tokens": lambda x: x.sum(0) / len(x) ** 0.5,
    "weightedmean": lambda x: np.average(x, 0, np.arange(1, len(x) + 1)),
    "lasttoken": lambda x: x[-1],
}


class TextEncoder:
    """Pools a BERT's last hidden states into one vector for each text.

    Args:
        model: A BERT. Its head, if it has one, is not used.
        tokenizer: Its `max_length` is where texts are cut.
        pooling: "mean", "cls", "max", "mean_sqrt_len_tokens", "weightedmean" or "lasttoken",
            or several, whose vectors are joined.
        normalize: Whether each vector is scaled to length 1.
        prompt: Put before every text.
    """

    def __init__(
        self,
        model: Bert,
        tokenizer: Tokenizer,
        pooling: str | Sequence[str] = "mean",
        *,
        normalize: bool = False,
        prompt: str = "",
    ) -> None:
        self.model = model if bert_config(model).head is None else model.bert
        self.tokenizer = tokenizer
        self.pooling = (pooling,) if isinstance(pooling, str) else tuple(pooling)
        if not self.pooling or not set(self.pooling) <= _POOLINGS.keys():
            raise ValueError(f"pooling must be among {list(_POOLINGS)}, not {pooling!r}")
        self.normalize = normalize
        self.prompt = prompt

    @classmethod
    def from_pretrained(cls, name_or_folder: PathLike, *, revision: str | None = None) -> Self:
        """With the repository's pooling, normalizing and length limit. A plain BERT is averaged.

        Raises:
            ValueError: For a repository with any other module, such as a `Dense` one.
        """
        folder = hub.locate(name_or_folder, revision)
        options = _options(name_or_folder, folder)
        model = from_pretrained(name_or_folder, "none", revision=revision)
        tokenizer = Tokenizer.from_pretrained(folder)
        settings = hub.read_json(folder / "sentence_bert_config.json", {})
        limit = settings.get("max_seq_length") or tokenizer.max_length
        tokenizer.max_length = min(limit, model.config.max_position_embeddings)
        if settings.get("do_lower_case"):
            own = [tokenizer.backend.normalizer] if tokenizer.backend.normalizer else []
            tokenizer.backend.normalizer = normalizers.Sequence([normalizers.Lowercase(), *own])
        return cls(model, tokenizer, **options)

    def save_pretrained(self, folder: PathLike) -> None:
        """Writes a folder that `from_pretrained` and sentence-transformers load."""
        save_pretrained(self.model, folder)
        self.tokenizer.save_pretrained(folder)
        kinds = ["Transformer", "Pooling", *["Normalize"] * self.normalize]
        files = {
            "modules.json": [
                {
                    "idx": index,
                    "name": str(index),
                    "path": f"{index}_{kind}" if index else "",
                    "type": f"sentence_transformers.models.{kind}",
                }
                for index, kind in enumerate(kinds)
            ],
            "1_Pooling/config.json": {
                "word_embedding_dimension": self.model.config.hidden_size,
                "pooling_mode": self.pooling if self.pooling[1:] else self.pooling[0],
            },
            "sentence_bert_config.json": {"max_seq_length": self.tokenizer.max_length},
            "config_sentence_transformers.json": {
                "prompts": {"default": self.prompt} if self.prompt else {},
                "default_prompt_name": "default" if self.prompt else None,
            },
        }
        for name, content in files.items():
            hub.write_json(Path(folder) / name, content)

    def encode(self, texts: Texts, *, progress: bool = True) -> Float[np.ndarray, "*texts size"]:
        """A row for each text, or one vector for one string. A repeated text is run once.

        Texts over the tokenizer's `max_length` are cut, and a `TruncationWarning` says how many.
        """
        numbers: dict[str, int] = {}
        order = [numbers.setdefault(text, len(numbers)) for text in as_texts(texts)]
        vectors, cut = self._encode(list(numbers), progress)
        warn_of_cuts(int(cut[order].sum()), len(order), self.tokenizer.max_length)
        if self.normalize:
            vectors /= np.sqrt(np.vecdot(vectors, vectors)).clip(min=1e-12)[:, None]
        if isinstance(texts, str):
            return vectors[0]
        return vectors if len(vectors) == len(order) else vectors[order]

    def _encode(
        self, texts: list[str], progress: bool
    ) -> tuple[Float[np.ndarray, "texts size"], Bool[np.ndarray, " texts"]]:
        """The pooled vectors, and which texts were cut."""
        table = self.model.embeddings.word_embeddings.embedding
        require_dtype(table.dtype)
        vectors = np.zeros((len(texts), len(self.pooling) * table.shape[1]), table.dtype)
        start, cut = 0, np.empty(len(texts), bool)
        with tqdm(total=len(texts), unit="text", delay=2, disable=not progress) as bar:
            for part in in_slices(texts):
                prompted, end = [self.prompt + text for text in part], start + len(part)
                tokens, cut[start:end] = self.tokenizer.rows(prompted, self.tokenizer.max_length)
                wanted = tokens["attention_mask"] != 0
                if self.pooling == ("cls",):
                    wanted[:, 1:] = False
                for row, x in at_tokens(
                    self.model, tokens, wanted, shrinks=len(part) == len(texts)
                ):
                    vectors[start + row] = np.concatenate([_POOLINGS[p](x) for p in self.pooling])
                    bar.update()
                start = end
        return vectors, cut


def _options(source: PathLike, folder: Path) -> dict[str, Any]:
    """The arguments of `TextEncoder` that a repository's list of modules stands for."""
    modules = hub.read_json(folder / "modules.json", [])
    if not modules:
        return {}
    kinds = [module["type"].rpartition(".")[2] for module in modules]
    if kinds[:2] != ["Transformer", "Pooling"] or kinds[2:] not in ([], ["Normalize"]):
        raise ValueError(
            f"{source} is made of {', '.join(kinds)}, but only a Transformer, a Pooling and "
            "an optional Normalize are supported"
        )
    if modules[0]["path"]:
        raise ValueError(f"{source} keeps its model in {modules[0]['path']!r}, not at its top")
    pooling = hub.read_json(folder / modules[1]["path"] / "config.json")
    settings = hub.read_json(folder / "config_sentence_transformers.json", {})
    prompt = (settings.get("prompts") or {}).get(settings.get("default_prompt_name")) or ""
    if prompt and not pooling.get("include_prompt", True):
        raise ValueError(f"{source} sets include_prompt to false, which is not supported")
    if settings.get("truncate_dim"):
        raise ValueError(f"{source} sets truncate_dim, which is not supported")
    return {"pooling": _modes(pooling), "normalize": "Normalize" in kinds, "prompt": prompt}


def _modes(pooling: Mapping[str, Any]) -> str | Sequence[str]:
    """Older repositories have a flag for each mode, such as `pooling_mode_cls_token`."""
    flagged = [
        name
        for name in _POOLINGS
        if any(pooling.get(f"pooling_mode_{name}{end}") for end in ("", "_token", "_tokens"))
    ]
    return pooling.get("pooling_mode") or flagged or "mean"
