"""Tables as pandas really hands them over."""

import numpy as np
import pandas as pd
import pytest

from jax_impl.tabular import EmbeddingClassifier, EmbeddingRegressor, Preparation, group_rows
from tests.support.agreement import assert_identical
from tests.tabular.common import QUICK, shops, statements

X, SALES = shops()
STATEMENTS = statements()
MONTH = STATEMENTS["balance"].astype(int)
PREPARATION = Preparation.learn(STATEMENTS[["plan", "balance"]])


def grouped(table=STATEMENTS, key="customer", order="date"):
    return group_rows(table, PREPARATION, key, order).inputs


@pytest.mark.parametrize(
    "column",
    [
        MONTH,
        MONTH.astype("uint8"),
        MONTH.astype("Int64"),
        MONTH.astype("category"),
        MONTH + 2**60,
        pd.to_timedelta(MONTH, unit="D"),
        pd.to_datetime(STATEMENTS["date"]),
        STATEMENTS["date"].str[:7],
    ],
    ids=lambda column: str(column.dtype),
)
def test_every_kind_of_order_sorts_alike(column):
    assert_identical(grouped(), grouped(STATEMENTS.assign(date=column)))


def test_later_columns_of_an_order_break_its_ties():
    table = STATEMENTS.assign(year=MONTH // 2, half=MONTH % 2)
    assert_identical(grouped(), grouped(table, order=["year", "half"]))


def test_a_key_may_be_a_tuple_or_also_the_index():
    assert_identical(grouped(), grouped(key=("customer", "default")))
    assert_identical(grouped(), grouped(STATEMENTS.set_index("customer", drop=False)))


def test_blank_keys_are_not_made_a_group():
    with pytest.raises(ValueError, match="'customer' is blank"):
        grouped(STATEMENTS.replace({"c1": " "}))


def test_a_target_among_the_features_is_found_whatever_its_type_and_index():
    y = SALES.round().astype(int)
    with pytest.raises(ValueError, match="'sales' is in both"):
        EmbeddingRegressor(**QUICK).fit(X.assign(sales=y * 1.0), y.set_axis(y.index + 1))


def test_targets_in_another_order_are_pointed_out():
    with pytest.warns(UserWarning, match="same index in another order"):
        EmbeddingRegressor(**QUICK).fit(X, SALES[::-1])


def test_durations_as_targets_need_a_unit():
    with pytest.raises(ValueError, match="'sales' holds durations"):
        EmbeddingRegressor(**QUICK).fit(X, pd.to_timedelta(SALES, unit="D"))


@pytest.mark.parametrize(("dtype", "kind"), [("boolean", "b"), ("Int64", "i"), (object, "b")])
def test_labels_keep_their_kind(dtype, kind):
    classifier = EmbeddingClassifier(**QUICK).fit(X, (SALES > 100).astype(dtype))
    assert classifier.predict(X).dtype.kind == kind


@pytest.mark.parametrize("target", [("sales", 2024), pd.Timestamp("2024-01-31")])
def test_names_that_are_not_text_are_saved(target, tmp_path):
    table = X.set_axis(pd.MultiIndex.from_product([["shop"], X.columns]), axis=1)
    y, city = pd.DataFrame({target: SALES}), ("shop", "city")
    regressor = EmbeddingRegressor(**QUICK, categorical=[city], embedding_sizes={city: 2})
    regressor.fit(table, y).save(tmp_path / "file")
    loaded = EmbeddingRegressor.load(tmp_path / "file")
    assert list(map(str, loaded.predict(table))) == [str(target)]
    assert loaded.score(table, y) == regressor.score(table, y)
    assert np.array_equal(loaded.fit(table, y).predict(table), regressor.predict(table))
