import numpy as np
from hypothesis import strategies as st

import spec
from tests.strategies.attention import masks
from tests.strategies.bert_layer import layer_settings
from tests.strategies.embedding_net import tables
from tests.strategies.values import arrays, seeds
from tests.support.models import Case


@st.composite
def RowEncoder(draw):
    batch, rows = draw(st.sampled_from([(3, 4), (2, 1), (1, 5)]))
    settings, inputs = draw(tables((batch, rows)))
    distances = draw(arrays((batch, rows, rows)).map(np.abs) | st.none())
    config = spec.RowEncoder(
        **settings,
        **draw(layer_settings()),
        outputs=draw(st.integers(1, 3)),
        max_rows=draw(st.sampled_from([rows, None, rows + 2])),
        distance_bias=distances is not None,
        num_hidden_layers=draw(st.sampled_from([1, 1, 2])),
    )
    inputs |= {"mask": draw(masks((batch, rows))), "distances": distances}
    inputs["output_attentions"] = draw(st.booleans())
    return Case(config, inputs, training=draw(st.booleans()), seed=draw(seeds))
