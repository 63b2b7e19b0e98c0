from typing import get_args

from hypothesis import strategies as st

import spec
from spec.models.base import Activation
from tests.strategies.values import arrays, seeds
from tests.support.models import Case

activations = st.sampled_from(get_args(Activation))
_any_shape = [
    None,
    spec.Normal(std=0.5),
    spec.Uniform(a=-1, b=1),
    spec.Constant(val=0),
    spec.Constant(val=1),
]
_matrices = [spec.XavierUniform(), spec.XavierNormal(), spec.KaimingUniform(), spec.KaimingNormal()]


@st.composite
def MLP(draw):
    image = draw(st.sampled_from([(1,), (4,), (2, 3), (2, 1, 2)]))
    x = draw(arrays((draw(st.integers(1, 5)), *image)))
    config = spec.MLP(
        sizes=(x[0].size, *draw(st.lists(st.integers(1, 6), min_size=1, max_size=4))),
        activation=draw(activations),
        output_activation=draw(activations),
        bias=draw(st.booleans()),
        dropout=draw(st.sampled_from([0, 0.25, 0.5, 1])),
        weight_init=draw(st.sampled_from(_any_shape + _matrices)),
        bias_init=draw(st.sampled_from(_any_shape)),
    )
    return Case(config, {"x": x}, training=draw(st.booleans()), seed=draw(seeds))
