import numpy as np
from hypothesis import strategies as st

import spec
from tests.strategies.attention import masks
from tests.strategies.bert_layer import layer_settings
from tests.strategies.values import seeds
from tests.support.models import Case

heads = st.sampled_from(
    [
        spec.MaskedLM(),
        spec.SequenceClassification(num_labels=3),
        spec.TokenClassification(num_labels=2),
        spec.SequenceClassification(num_labels=1),
        None,
    ]
)


@st.composite
def Bert(draw):
    head = draw(heads)
    config = spec.Bert(
        **draw(layer_settings()),
        vocab_size=7,
        num_hidden_layers=draw(st.sampled_from([1, 1, 1, 2])),
        max_position_embeddings=5,
        type_vocab_size=draw(st.integers(1, 3)),
        pad_token_id=draw(st.sampled_from([0, 3, None])),
        position_embedding_type=draw(st.sampled_from(["absolute", "sinusoidal"])),
        add_pooling_layer=isinstance(head, spec.SequenceClassification) or draw(st.booleans()),
        classifier_dropout=draw(st.sampled_from([None, 0, 0.5])),
        tie_word_embeddings=not draw(st.booleans()),
        head=head,
    )
    shape = draw(st.sampled_from([(3, 4), (2, 5), (1, 1)]))
    rng = np.random.default_rng(draw(seeds))
    types = rng.integers(config.type_vocab_size, size=shape)
    inputs = {
        "input_ids": rng.integers(config.vocab_size, size=shape),
        "attention_mask": draw(masks(shape) | st.none()),
        "token_type_ids": draw(st.sampled_from([types, None])),
    }
    return Case(config, inputs, training=draw(st.booleans()), seed=draw(seeds))
