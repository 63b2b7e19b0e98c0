import numpy as np
from hypothesis import strategies as st

import spec
from tests.strategies.mlp import activations
from tests.strategies.values import arrays, seeds
from tests.support.models import Case


@st.composite
def tables(draw, leading):
    """A model's settings for some columns, and those columns, unseen categories among them."""
    cardinalities = draw(st.sampled_from([(3, 5), (1,), (), (4, 300, 4)]))
    numeric = draw(st.sampled_from([2, 0, 1] if cardinalities else [1, 3]))
    sizes = st.tuples(*[st.integers(1, 4)] * len(cardinalities))
    settings = {
        "cardinalities": cardinalities,
        "embedding_sizes": draw(sizes | st.none()),
        "num_numeric": numeric,
    }
    ids = np.random.default_rng(draw(seeds)).integers(
        -1, np.array(cardinalities, int), (*leading, len(cardinalities))
    )
    return settings, {
        "categories": ids if cardinalities else None,
        "numbers": draw(arrays((*leading, numeric))) if numeric else None,
    }


@st.composite
def EmbeddingNet(draw):
    settings, inputs = draw(tables((draw(st.sampled_from([6, 1, 3])),)))
    config = spec.EmbeddingNet(
        **settings,
        hidden=draw(st.lists(st.integers(1, 6), max_size=2)),
        outputs=draw(st.integers(1, 3)),
        activation=draw(activations),
        dropout=draw(st.sampled_from([0, 0.25])),
    )
    return Case(config, inputs, training=draw(st.booleans()), seed=draw(seeds))
