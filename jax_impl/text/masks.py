"""A masked language model's guesses at hidden words."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

import spec
from jax_impl.models.bert import Bert
from jax_impl.text.tokenizer import Tokenizer
from jax_impl.train.predict import at_tokens
from spec.pretrained import bert_config


class Guess(NamedTuple):
    """An entry of the vocabulary, and its probability."""

    token: str
    score: float
    id: int


def fill_mask(model: Bert, tokenizer: Tokenizer, text: str, top_k: int = 5) -> list[list[Guess]]:
    """For each mask token in the text, the `top_k` likeliest tokens, the best first."""
    if not isinstance(bert_config(model).head, spec.MaskedLM):
        raise ValueError(
            "fill_mask needs a model with a MaskedLM head, such as google-bert/bert-base-uncased"
        )
    if not isinstance(text, str):
        raise TypeError(f"text must be one string, not {type(text).__name__}")
    if top_k < 1:
        raise ValueError(f"top_k must be at least 1, not {top_k}")
    tokens = tokenizer(text)
    masks = tokens["input_ids"] == tokenizer.backend.token_to_id(tokenizer.mask_token)
    if masks.sum() < max(1, text.count(tokenizer.mask_token)):
        raise ValueError(
            f"the text must hold {tokenizer.mask_token}, and only within its first "
            f"{tokenizer.max_length} tokens"
        )
    [(_, logits)] = at_tokens(model, tokens, masks)
    return [_likeliest(row, tokenizer, top_k) for row in logits]


def _likeliest(logits: Float[np.ndarray, " words"], tokenizer: Tokenizer, top: int) -> list[Guess]:
    scores = np.exp(logits - np.logaddexp.reduce(logits, dtype=np.float64))
    # Some models have more rows than their tokenizer has words.
    ids = np.argsort(-scores[: tokenizer.backend.get_vocab_size()], kind="stable")[:top]
    return list(map(Guess, tokenizer.tokens(ids), scores[ids].tolist(), ids.tolist()))
