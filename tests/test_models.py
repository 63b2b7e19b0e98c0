import inspect

import numpy as np
import pytest
import torch
from flax import nnx
from hypothesis import given, settings
from hypothesis import strategies as st

import jax_impl
import spec
import torch_ref
from spec.models.base import counterpart
from tests.support.agreement import assert_identical
from tests.support.models import check_model


def concrete_subclasses(base):
    for kind in base.__subclasses__():
        if not inspect.isabstract(kind):
            yield kind
        yield from concrete_subclasses(kind)


def cases(kind):
    """A model's strategy has its file name and class name too."""
    return counterpart(kind, "tests.strategies")()


MODELS = sorted(set(concrete_subclasses(spec.Model)), key=lambda kind: kind.__name__)
COSTLY = [spec.Bert, spec.BertLayer, spec.RowEncoder]  # seconds of compiling for each example
each_model = pytest.mark.parametrize("kind", MODELS, ids=lambda kind: kind.__name__)


@each_model
def test_every_model_has_two_modules_and_a_strategy(kind):
    assert issubclass(counterpart(kind, "jax_impl.models"), nnx.Module)
    assert issubclass(counterpart(kind, "torch_ref.models"), torch.nn.Module)
    assert isinstance(cases(kind), st.SearchStrategy)


@pytest.mark.parametrize(
    "kind",
    [pytest.param(kind, marks=[pytest.mark.slow] * (kind in COSTLY)) for kind in MODELS],
    ids=lambda kind: kind.__name__,
)
@given(data=st.data())
def test_outputs_and_gradients_match_pytorch(kind, data):
    check_model(data.draw(cases(kind)))


@pytest.mark.parametrize("kind", COSTLY, ids=lambda kind: kind.__name__)
@settings(max_examples=settings().max_examples // 4)
@given(data=st.data())
def test_a_costly_model_matches_pytorch_on_fewer_examples_too(kind, data):
    check_model(data.draw(cases(kind)))


@each_model
@given(data=st.data())
def test_one_seed_gives_the_same_weights_on_both_sides(kind, data):
    config, _, _, seed = data.draw(cases(kind))
    config = spec.Model.model_validate_json(config.model_dump_json())
    ours, theirs = (side.snapshot(side.build_model(config, seed)) for side in (jax_impl, torch_ref))
    assert_identical(theirs.weights, ours.weights)
    assert ours.model == theirs.model == config
    assert all(np.shape(ours.weights[name]) == p.shape for name, p in config.parameters().items())
