import jax
import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

import jax_impl
import spec
from jax_impl.tabular import Preparation, group_rows
from spec.parity.tolerances import Tolerance
from tests.support.agreement import assert_agree, assert_identical
from tests.tabular.common import plays, statements

STATEMENTS, PLAYS = statements(), plays()
OF_STATEMENTS = Preparation.learn(STATEMENTS[["plan", "balance"]])
OF_PLAYS = Preparation.learn(PLAYS[["Team", "X", "Y"]])
SMALL = {"hidden_size": 8, "num_hidden_layers": 1, "initializer_range": 0.5}


def sequences(table=STATEMENTS, order="date", **options):
    return group_rows(table, OF_STATEMENTS, "customer", order, **options)


def sets(table=PLAYS):
    return group_rows(table, OF_PLAYS, "PlayId", coordinates=["X", "Y"]).inputs


@pytest.mark.parametrize("length", [None, 2, 7])
def test_each_group_holds_its_last_rows_in_order_and_then_padding(length):
    found = sequences(length=length, target="default")
    size = length or 5
    assert found.keys.tolist() == ["c0", "c1", "c2", "c3", "c4"]
    assert found.targets.tolist() == [0, 1, 0, 1, 0]
    for index, (_, rows) in enumerate(STATEMENTS.groupby("customer")):
        rows = rows.sort_values("balance").tail(size)
        assert found.inputs["mask"][index].tolist() == [n < len(rows) for n in range(size)]
        for name, array in OF_STATEMENTS.apply(rows).items():
            padded = np.pad(array, ((0, size - len(rows)), (0, 0)))
            assert_identical(padded, found.inputs[name][index])


def test_dates_as_text_are_sorted_as_dates():
    spelled = pd.to_datetime(STATEMENTS["date"]).dt.strftime("%b %d, %Y")
    assert_identical(sequences().inputs, sequences(STATEMENTS.assign(date=spelled)).inputs)


def test_a_key_may_have_several_columns():
    found = group_rows(STATEMENTS, OF_STATEMENTS, ["customer", "plan"])
    sizes = STATEMENTS.groupby(["customer", "plan"]).size()
    assert dict(zip(found.keys, found.inputs["mask"].sum(1), strict=True)) == sizes.to_dict()


def test_distances_are_euclidean_and_zero_for_padding():
    distances = sets(PLAYS[:-2])["distances"][-1]
    points = PLAYS[["X", "Y"]][-22:-2]
    assert_agree(np.pad(cdist(points, points), (0, 2)), distances, Tolerance.FLOAT32)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"order": "plan"}, "column 'plan' cannot order rows"),
        ({"order": "when"}, "column 'when' is missing"),
        ({"order": None, "length": 2}, "group c4 has 5 rows, over length=2"),
        ({"target": "date"}, "column 'date' must have one value in each group"),
        ({"target": "balance"}, "the target 'balance' is also a feature"),
        ({"table": STATEMENTS.replace("c2", None)}, "column 'customer' has a gap"),
        ({"table": STATEMENTS.assign(date="01/02/2024")}, "column 'date'.*day or the month"),
        ({"table": STATEMENTS[:0]}, "no rows"),
        ({"length": 10**9}, "would take .* GB"),
    ],
)
def test_bad_input_is_refused_with_its_cause(options, message):
    with pytest.raises(ValueError, match=message):
        sequences(**options)


def test_a_sequence_depends_on_its_order_but_not_on_its_padding():
    model = jax_impl.build_model(spec.RowEncoder(**OF_STATEMENTS.sizes, **SMALL, max_rows=5))
    inputs = sequences().inputs
    expected = jax_impl.predict(model, inputs)
    noise = np.where(inputs["mask"][..., None], 0, np.float32(99))
    assert_identical(
        expected, jax_impl.predict(model, inputs | {"numbers": inputs["numbers"] + noise})
    )
    assert_agree(expected, jax_impl.predict(model, sequences(length=9).inputs), Tolerance.FLOAT32)
    backwards = sequences(STATEMENTS.assign(age=-STATEMENTS["balance"]), "age").inputs
    assert (jax_impl.predict(model, backwards) != expected)[1:].all()


def test_a_set_depends_on_its_distances_but_not_on_its_order():
    model = jax_impl.build_model(spec.RowEncoder(**OF_PLAYS.sizes, **SMALL, distance_bias=True))
    expected = jax_impl.predict(model, sets())
    shuffled = sets(PLAYS.sample(frac=1, random_state=0))
    assert_agree(expected, jax_impl.predict(model, shuffled), Tolerance.FLOAT32)
    assert (
        jax_impl.predict(model, sets() | {"distances": shuffled["distances"]}) != expected
    ).all()


def test_attention_falls_with_distance_by_each_heads_slope():
    net = spec.RowEncoder(**OF_PLAYS.sizes, distance_bias=True, initializer_range=0)
    model, inputs = jax_impl.build_model(net), sets()
    model.eval()
    found = jax.jit(lambda inputs: model(**inputs, output_attentions=True))(inputs).attentions
    slopes = jax_impl.snapshot(model).weights["slopes.weight"]
    expected = (1 + inputs["distances"][:, None]) ** slopes[..., None]
    expected /= expected.sum(-1, keepdims=True)
    assert_agree(np.stack([expected] * 2, 1), found, Tolerance.FLOAT32)


@pytest.mark.parametrize(
    ("settings", "changes", "message"),
    [
        ({"max_rows": 4}, {}, "a group of 5 rows, but max_rows is 4"),
        ({"distance_bias": True}, {}, "needs distances"),
        ({}, {"distances": np.zeros((5, 5, 5))}, "distance_bias=False"),
        ({}, {"categories": np.full((5, 5, 1), 2)}, "column 0 of categories.*from 0 to 1"),
        ({}, {"numbers": np.zeros((5, 5, 3))}, "numbers have shape"),
    ],
)
def test_the_model_refuses_inputs_that_do_not_fit_it(settings, changes, message):
    model = jax_impl.build_model(spec.RowEncoder(**OF_STATEMENTS.sizes, **SMALL, **settings))
    with pytest.raises(ValueError, match=message):
        jax_impl.predict(model, sequences().inputs | changes)
