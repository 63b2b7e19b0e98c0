"""BERT, with or without a head."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array
from jax.typing import DTypeLike
from jaxtyping import Float, Int

import spec.models.bert
from jax_impl.layers import Dropout, Linear
from jax_impl.models.attention import Mask, States
from jax_impl.models.bert_embeddings import Embeddings, Ids
from jax_impl.models.bert_heads import Logits, MaskedLM, Pooler
from jax_impl.models.bert_layer import BertLayer, Hidden
from jax_impl.precision import is_traced
from spec.models.attention import read_mask
from spec.models.bert import BertOutput
from spec.models.bert_heads import Classification


class Encoder(nnx.Module):
    """The stack of layers."""

    def __init__(
        self, config: spec.models.bert.Bert, *, dtype: DTypeLike = jnp.float32, rngs: nnx.Rngs
    ) -> None:
        self.layer = nnx.List(
            BertLayer(config.layer, dtype=dtype, rngs=rngs) for _ in range(config.num_hidden_layers)
        )

    def __call__(
        self,
        hidden_states: States,
        attention_mask: Mask | None = None,
        *,
        output_hidden_states: bool = False,
        output_attentions: bool = False,
    ) -> BertOutput:
        states, attentions = [hidden_states], []
        for layer in self.layer:
            if output_attentions:
                hidden_states, weights = layer(
                    hidden_states, attention_mask, output_attentions=True
                )
                attentions.append(weights)
            else:
                hidden_states = layer(hidden_states, attention_mask)
            if output_hidden_states:
                states.append(hidden_states)
        return BertOutput(
            hidden_states,
            hidden_states=tuple(states) if output_hidden_states else None,
            attentions=tuple(attentions) if output_attentions else None,
        )


def _as_array(values: Any) -> Any:
    """transformers' tokenizers give lists, or PyTorch's tensors."""
    return values if isinstance(values, Array | None) else np.asarray(values)


@nnx.jit
def _traced_once(layer: BertLayer, hidden_states: States, attention_mask: Mask) -> States:
    """The layers are alike, so under `jit` the first one's trace and gradient serve them all."""
    return layer(hidden_states, attention_mask)


class Bert(nnx.Module):
    """See `spec.Bert`."""

    def __init__(
        self, config: spec.models.bert.Bert, *, dtype: DTypeLike = jnp.float32, rngs: nnx.Rngs
    ) -> None:
        self.config = config
        if config.head is None:
            self.embeddings = Embeddings(config, dtype=dtype, rngs=rngs)
            self.encoder = Encoder(config, dtype=dtype, rngs=rngs)
            self.pooler = (
                Pooler(config, dtype=dtype, rngs=rngs) if config.add_pooling_layer else None
            )
            return
        self.bert: Bert = Bert(config.replace(head=None), dtype=dtype, rngs=rngs)
        if isinstance(config.head, Classification):
            self.dropout = Dropout(config.head_dropout, rngs=rngs)
            self.classifier = Linear(
                config.hidden_size, config.head.num_labels, param_dtype=dtype, rngs=rngs
            )
        else:
            words = self.bert.embeddings.word_embeddings.embedding
            self.cls = MaskedLM(config, words, dtype=dtype, rngs=rngs)

    def __call__(
        self,
        input_ids: Ids,
        attention_mask: Mask | None = None,
        token_type_ids: Ids | None = None,
        *,
        output_hidden_states: bool = False,
        output_attentions: bool = False,
    ) -> BertOutput:
        extras = {
            "output_hidden_states": output_hidden_states,
            "output_attentions": output_attentions,
        }
        if self.config.head is not None:
            output = self.bert(input_ids, attention_mask, token_type_ids, **extras)
            x = output.last_hidden_state if self.config.per_token else output.pooler_output
            return output._replace(logits=self._head(x))
        input_ids, attention_mask, token_type_ids = map(
            _as_array, (input_ids, attention_mask, token_type_ids)
        )
        self.config.check_call(input_ids, attention_mask, token_type_ids)
        if attention_mask is not None and not is_traced(attention_mask):
            read_mask(np.asarray(attention_mask))
        mask = None if attention_mask is None else attention_mask != 0
        output = self.encoder(self.embeddings(input_ids, token_type_ids), mask, **extras)
        if self.pooler is None:
            return output
        return output._replace(pooler_output=self.pooler(output.last_hidden_state))

    def packed(
        self,
        picks: Int[Array, "batch picks"] | None,
        input_ids: Ids,
        attention_mask: Mask,
        token_type_ids: Ids,
        position_ids: Ids,
    ) -> Float[Array, "batch outputs features"]:
        """The logits, or else the hidden states, at some tokens of rows that hold several texts.

        The mask keeps the texts apart. Without `picks`, every token has an output.
        See `jax_impl.packing`.
        """
        bert = self if self.config.head is None else self.bert
        x = bert.embeddings(input_ids, token_type_ids, position_ids)
        *others, last = bert.encoder.layer
        for layer in others:
            x = _traced_once(layer, x, attention_mask)
        x = last(x, attention_mask) if picks is None else last.at(picks, x, attention_mask)
        if not self.config.per_token:
            assert bert.pooler is not None
            x = bert.pooler(x[:, :, None])
        return x if self.config.head is None else self._head(x)

    def _head(self, x: Hidden) -> Logits:
        if isinstance(self.config.head, Classification):
            return self.classifier(self.dropout(x))
        return self.cls(x)
