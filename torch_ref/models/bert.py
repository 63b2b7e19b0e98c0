"""BERT, with or without a head."""

from torch import nn

import spec.models.bert
from spec.models.attention import read_mask
from spec.models.bert import BertOutput
from spec.models.bert_heads import Classification
from torch_ref.models.attention import Mask, States
from torch_ref.models.bert_embeddings import Embeddings, Ids
from torch_ref.models.bert_heads import Logits, MaskedLM, Pooler
from torch_ref.models.bert_layer import BertLayer, Hidden
from torch_ref.tensors import to_numpy


class Encoder(nn.Module):
    """The stack of layers."""

    def __init__(self, config: spec.models.bert.Bert) -> None:
        super().__init__()
        self.layer = nn.ModuleList(BertLayer(config.layer) for _ in range(config.num_hidden_layers))

    def forward(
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


class Bert(nn.Module):
    """See `spec.Bert`."""

    def __init__(self, config: spec.models.bert.Bert) -> None:
        super().__init__()
        self.config = config
        if config.head is None:
            self.embeddings = Embeddings(config)
            self.encoder = Encoder(config)
            self.pooler = Pooler(config) if config.add_pooling_layer else None
            return
        self.bert: Bert = Bert(config.replace(head=None))
        if isinstance(config.head, Classification):
            self.dropout = nn.Dropout(config.head_dropout)
            self.classifier = nn.Linear(config.hidden_size, config.head.num_labels)
        else:
            words = self.bert.embeddings.word_embeddings.weight
            assert isinstance(words, nn.Parameter)
            self.cls = MaskedLM(config, words)

    def forward(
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
        self.config.check_call(input_ids, attention_mask, token_type_ids)
        if attention_mask is not None:
            read_mask(to_numpy(attention_mask))
        mask = None if attention_mask is None else attention_mask != 0
        output = self.encoder(self.embeddings(input_ids, token_type_ids), mask, **extras)
        if self.pooler is None:
            return output
        return output._replace(pooler_output=self.pooler(output.last_hidden_state))

    def _head(self, x: Hidden) -> Logits:
        if isinstance(self.config.head, Classification):
            return self.classifier(self.dropout(x))
        return self.cls(x)
