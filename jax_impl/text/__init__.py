"""From text to a BERT's inputs, and from its outputs to words and sentence vectors."""

from jax_impl.text.encoder import TextEncoder
from jax_impl.text.masks import Guess, fill_mask
from jax_impl.text.tokenizer import Tokenizer, TruncationWarning

__all__ = ["Guess", "TextEncoder", "Tokenizer", "TruncationWarning", "fill_mask"]
