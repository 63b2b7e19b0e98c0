"""A BERT, from and to Hugging Face's format."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from numpy.typing import DTypeLike

from jax_impl.models import with_weights
from jax_impl.models.bert import Bert
from jax_impl.precision import require_dtype
from jax_impl.state import snapshot
from spec import pretrained
from spec.parameters import weight_dtype
from spec.storage import PathLike


def from_pretrained(
    name_or_folder: PathLike,
    head: pretrained.HeadChoice = None,
    *,
    revision: str | None = None,
    seed: int = 0,
    dtype: DTypeLike = "float32",
    **changes: Any,
) -> Bert:
    """A published BERT, with dropout off.

    Args:
        name_or_folder: A repository on the hub, or a folder with its files.
        head: A new head in place of the checkpoint's own, or "none" for the encoder alone.
        revision: A branch, tag or commit of the repository.
        seed: For a new head's weights, which are the same in both frameworks, and for dropout.
        dtype: The type to hold the weights in, whatever they were saved in.
        **changes: Fields of `spec.Bert` to override, such as `hidden_dropout_prob=0`.

    Raises:
        ValueError: For another architecture, an unsupported setting, or tensors that do not fit.
    """
    dtype = weight_dtype(dtype)
    require_dtype(dtype)
    config, weights = pretrained.read(name_or_folder, head, revision, seed, changes)
    model = with_weights(config, weights, dtype, seed)
    model.eval()
    return model


def save_pretrained(model: Bert, folder: PathLike) -> None:
    """Writes `config.json` and `model.safetensors`, which transformers loads."""
    config = pretrained.bert_config(model)
    embeddings = (model.bert if config.head else model).embeddings
    positions = embeddings.position_embeddings(jnp.arange(config.max_position_embeddings))
    pretrained.write(folder, snapshot(model), np.asarray(positions))
