import numpy as np
from hypothesis import strategies as st

import spec
from tests.strategies.values import arrays, seeds
from tests.support.models import Case

rates = st.sampled_from([0.25, 0, 0.5])


@st.composite
def masks(draw, shape):
    """Right or left padding, or holes. Any of them can hide a whole row."""
    rng = np.random.default_rng(draw(seeds))
    right = np.arange(shape[-1]) < rng.integers(shape[-1] + 1, size=(*shape[:-1], 1))
    mask = draw(st.sampled_from([right, right[..., ::-1], rng.random(shape) < 0.7]))
    return mask.astype(draw(st.sampled_from([np.int32, bool])))


@st.composite
def attention_settings(draw):
    heads = draw(st.sampled_from([2, 1, 3]))
    return {
        "hidden_size": heads * draw(st.integers(3, 4)),
        "num_attention_heads": heads,
        "attention_probs_dropout_prob": draw(rates),
        "initializer_range": draw(st.sampled_from([0.4, 0.02])),
    }


@st.composite
def attention_cases(draw, config):
    batch, tokens = draw(st.sampled_from([(2, 4), (3, 3), (1, 5), (2, 1)]))
    scores = (batch, config.num_attention_heads, tokens, tokens)
    bias = draw(st.none() | arrays(scores) | arrays(scores[2:], edges=(-np.inf, 20.0, 0.0)))
    inputs = {
        "hidden_states": draw(arrays((batch, tokens, config.hidden_size))),
        "attention_mask": draw(masks((batch, tokens)) | masks((batch, tokens, tokens)) | st.none()),
        "bias": bias,
        "output_attentions": draw(st.booleans()),
    }
    return Case(config, inputs, training=draw(st.booleans()), seed=draw(seeds))


def SelfAttention():
    return attention_settings().flatmap(lambda s: attention_cases(spec.SelfAttention(**s)))
