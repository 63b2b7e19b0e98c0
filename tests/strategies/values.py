"""Arrays that visit the kinks, the tails and zero as well as ordinary values."""

import numpy as np
from hypothesis import strategies as st

EDGES = (0.0, 1.0, -1.0, 3.0, -3.0, 1e-4, -1e-4, -2.7, 8.0, -8.0, 20.0, -20.0)

seeds = st.integers(0, 2**32 - 1)


@st.composite
def arrays(draw, shape, edges=EDGES):
    """float32, so that both precisions start from the same numbers."""
    rng = np.random.default_rng(draw(seeds))
    share_of_edges = draw(st.sampled_from([0.0, 0.3, 1.0]))
    values = np.where(
        rng.random(shape) < share_of_edges, rng.choice(edges, shape), rng.normal(size=shape)
    )
    return values.astype(np.float32)
