import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

import spec
from spec.base import Spec
from spec.optimizers import OPTIMIZERS
from tests.strategies.training import LOSSES, clips, losses_with_targets, optimizers, schedules

descriptions = st.one_of(
    *(optimizers(kind, patterns=["*.bias"]) for kind in OPTIMIZERS.values()),
    *(losses_with_targets(kind, (4, 3)).map(lambda pair: pair[0]) for kind in LOSSES),
    schedules,
    clips,
)


@given(st.lists(descriptions, min_size=10, max_size=10))
def test_a_description_survives_json_and_can_be_a_key(drawn):
    read = [Spec.model_validate_json(each.model_dump_json()) for each in drawn]
    assert read == drawn
    assert set(read) == set(drawn)


def test_a_description_is_frozen():
    with pytest.raises(pydantic.ValidationError, match="frozen"):
        spec.Adam().lr = 1.0


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: spec.Adam(learning_rate=0.1), "learning_rate"),
        (lambda: spec.Adam(lr=float("nan")), "finite"),
        (lambda: spec.Adam().replace(lr=-1), "greater than or equal to 0"),
        (lambda: spec.MLP(sizes=(3,)), "at least 2"),
        (lambda: spec.MLP(sizes=(3, 2), activation="swish"), "'gelu'"),
        (lambda: spec.Recipe(optimizer=spec.MSE()), "optimizer"),
        (lambda: spec.Recipe(loss=spec.MSE(reduction="none")), "one number"),
        (lambda: spec.EarlyStopping(), "patience"),
        (lambda: spec.Loss.model_validate_json('{"kind": "Adam"}'), "not a kind of Loss"),
    ],
)
def test_a_bad_description_is_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()
