"""A BERT, from and to Hugging Face's format."""

from typing import Any

import torch
from numpy.typing import DTypeLike
from torch import nn

from spec import pretrained
from spec.parameters import weight_dtype
from spec.storage import PathLike
from torch_ref.models import with_weights
from torch_ref.models.bert import Bert
from torch_ref.state import snapshot
from torch_ref.tensors import to_numpy


def from_pretrained(
    name_or_folder: PathLike,
    head: pretrained.HeadChoice = None,
    *,
    revision: str | None = None,
    seed: int = 0,
    dtype: DTypeLike = "float32",
    **changes: Any,
) -> nn.Module:
    """A published BERT, with dropout off. See `jax_impl.from_pretrained`."""
    dtype = weight_dtype(dtype)
    config, weights = pretrained.read(name_or_folder, head, revision, seed, changes)
    return with_weights(config, weights, dtype).eval()


def save_pretrained(model: Bert, folder: PathLike) -> None:
    """Writes `config.json` and `model.safetensors`, which transformers loads."""
    config = pretrained.bert_config(model)
    embeddings = (model.bert if config.head else model).embeddings
    ids = torch.arange(config.max_position_embeddings, device=embeddings.LayerNorm.weight.device)
    pretrained.write(folder, snapshot(model), to_numpy(embeddings.position_embeddings(ids)))
