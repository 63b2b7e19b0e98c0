"""Self-attention, with one head or several."""

from typing import Any, NamedTuple, Self

import numpy as np
import pydantic
from jaxtyping import Bool

from spec.arrays import Inputs, Rows, check_finite, refuse
from spec.base import Probability
from spec.initializers import Constant, Normal, Shape
from spec.models.base import Model
from spec.parameters import Parameter, linear


class Attended(NamedTuple):
    """A layer's output, with attention weights of shape `(batch, heads, queries, keys)`."""

    last_hidden_state: Any
    attentions: Any


class AttentionSettings(Model):
    """The settings of any model built on attention, under transformers' names."""

    hidden_size: pydantic.PositiveInt = 768
    num_attention_heads: pydantic.PositiveInt = 12
    attention_probs_dropout_prob: Probability = 0.1
    initializer_range: pydantic.NonNegativeFloat = 0.02

    @pydantic.model_validator(mode="after")
    def _check_heads(self) -> Self:
        if self.hidden_size % self.num_attention_heads:
            raise ValueError(
                f"hidden_size ({self.hidden_size}) must be a multiple of num_attention_heads "
                f"({self.num_attention_heads})"
            )
        return self

    def dense(self, name: str, fan_in: int, fan_out: int) -> dict[str, Parameter]:
        """The parameters of a `Linear`, drawn as BERT draws them."""
        weight_init = Normal(std=self.initializer_range)
        return linear(name, fan_in, fan_out, weight_init=weight_init, bias_init=Constant())

    def prepare(self, inputs: Inputs, dtype: np.dtype, label: str) -> Inputs:
        arrays = inputs.bind("hidden_states", "attention_mask", "bias")
        states = arrays["hidden_states"] = arrays["hidden_states"].astype(dtype, copy=False)
        if states.shape[2:] != (self.hidden_size,) or not states.shape[1]:
            raise ValueError(
                f"{label} has shape {states.shape}, not (rows, tokens, {self.hidden_size})"
            )
        check_finite(label, states)
        if "attention_mask" in arrays:
            arrays["attention_mask"] = read_mask(arrays["attention_mask"])
            check_mask(arrays["attention_mask"].shape, states.shape, is_float=False)
        if "bias" in arrays:
            check_bias(is_bool=arrays["bias"].dtype == bool)
            bias = arrays["bias"] = arrays["bias"].astype(dtype, copy=False)
            if bias.ndim != 4:
                raise ValueError(f"bias has shape {bias.shape}, not (rows, heads, queries, keys)")
            refuse("bias", bias, ~(bias < np.inf), "it must be finite or -inf")
        return Inputs.of(arrays)


class SelfAttention(AttentionSettings):
    """dropout(softmax(Q Kᵀ / sqrt(head size) + bias)) V for each head, side by side.

    Called as `attention(hidden_states, attention_mask=None, bias=None)`. The mask is true or 1
    for the keys that may be seen, and has shape `(batch, keys)` or `(batch, queries, keys)`. The
    bias broadcasts to `(batch, heads, queries, keys)`. A query that may see no key gives zeros.
    With `output_attentions=True`, the result also holds the weights, after dropout.
    """

    def parameters(self) -> dict[str, Parameter]:
        parameters: dict[str, Parameter] = {}
        for name in ("query", "key", "value"):
            parameters |= self.dense(name, self.hidden_size, self.hidden_size)
        return parameters


def read_mask(mask: Rows) -> Bool[np.ndarray, "rows ..."]:
    """A mask of zeros and ones, of any type, as booleans."""
    if mask.dtype != bool:
        rule = "it must be 1 for a real token and 0 for padding"
        refuse("attention_mask", mask, (mask != 0) & (mask != 1), rule)
    return mask.astype(bool, copy=False)


def check_bias(*, is_bool: bool) -> None:
    """Refuses booleans, which PyTorch's fused attention would read as a mask."""
    if is_bool:
        raise ValueError("bias is added to the scores; pass booleans as attention_mask")


def check_mask(mask: Shape, states: Shape, *, is_float: bool) -> None:
    """Refuses a mask that does not fit the hidden states, or that could be meant as a bias."""
    if is_float:
        raise ValueError(
            "attention_mask must hold booleans or integers; to add floats to the scores, "
            "pass them as bias"
        )
    batch, tokens, _ = states
    if tuple(mask) not in ((batch, tokens), (batch, tokens, tokens)):
        raise ValueError(
            f"attention_mask has shape {tuple(mask)}, but must be {(batch, tokens)} "
            f"or {(batch, tokens, tokens)}"
        )
