from hypothesis import strategies as st

import spec
from tests.strategies.attention import attention_cases, attention_settings, rates


@st.composite
def layer_settings(draw):
    return draw(attention_settings()) | {
        "intermediate_size": draw(st.integers(1, 7)),
        "hidden_act": draw(st.sampled_from(["gelu", "gelu_tanh", "relu"])),
        "hidden_dropout_prob": draw(rates),
        "layer_norm_eps": draw(st.sampled_from([1e-12, 1e-5, 0.1])),
    }


def BertLayer():
    return layer_settings().flatmap(lambda s: attention_cases(spec.BertLayer(**s)))
