import numpy as np
import pandas as pd
import pytest

from jax_impl.tabular import IdColumnWarning, Preparation, UnseenCategoryWarning
from spec.parity.tolerances import Tolerance
from tests.support.agreement import assert_agree, assert_identical
from tests.tabular.common import shops

pytestmark = pytest.mark.filterwarnings("error")


def column(values):
    return pd.DataFrame({"c": values})


def ids(training, later, **options):
    return Preparation.learn(column(training), **options).apply(column(later))["categories"][:, 0]


def test_numbers_are_scaled_as_in_training_and_a_gap_gets_the_mean_and_a_flag():
    found = Preparation.learn(column([1, 5, None])).apply(column([7, None]))
    assert found["numbers"].tolist() == [[2, 0], [0, 1]]


def test_an_outlier_grows_only_logarithmically():
    found = Preparation.learn(column([-1, 1])).apply(column([3e9, -3e9]))["numbers"][:, 0]
    assert_agree(3 * (1 + np.log(1e9)) * np.array([1, -1]), found, Tolerance.FLOAT32)


def test_each_bin_gets_a_ramp_even_where_most_values_are_zero():
    learned = Preparation.learn(column([0] * 90 + [10, 20, 30, 40]), bins=2)
    ramps = learned.apply(column([0, 10, 30, 99]))["numbers"][:, 1:]
    assert_agree([[0, 0], [0.5, 0], [1, 0.5], [1, 1]], ramps - ramps[0], Tolerance.FLOAT32)


def test_case_and_outer_spaces_make_no_new_category():
    assert ids(["Lyon", "Oslo"], [" oslo", "LYON ", "Oslo"]).tolist() == [1, 0, 1]


def test_spellings_that_training_told_apart_stay_apart():
    with pytest.warns(UnseenCategoryWarning, match="'co'"):
        assert ids(["CO", "Co"], ["Co", "CO", " Co", "co"]).tolist() == [1, 0, 1, -1]


def test_an_unseen_category_is_reported_with_a_suggestion():
    with pytest.warns(UnseenCategoryWarning, match="column 'c' has 1 value.*did you mean 'Oslo'"):
        assert ids(["Lyon", "Oslo"], ["Osloo", "Lyon"]).tolist() == [-1, 0]


def test_a_gap_is_a_category_of_its_own():
    assert ids(["a", None], [np.nan, " ", "a"]).tolist() == [0, 0, 1]


def test_integer_codes_stay_the_same_categories_as_floats_or_text():
    for later in ([2.0, 1.0], ["2", "1"]):
        assert ids([1, 2], later, categorical=["c"]).tolist() == [1, 0]


def test_only_the_categories_that_occur_are_learned():
    declared = pd.Categorical(["a", "b"], categories=["a", "b", "only held out"])
    assert Preparation.learn(column(declared)).sizes["cardinalities"] == (2,)


def test_columns_are_matched_by_name():
    table = shops()[0]
    learned = Preparation.learn(table)
    other = table[["size", "city"]].rename(columns={"city": " City"}).assign(extra=1)
    assert_identical(learned.apply(table), learned.apply(other))
    with pytest.raises(ValueError, match="column 'size' is missing"):
        learned.apply(table[["city"]])


def test_dates_are_the_same_in_any_clear_spelling():
    days = pd.to_datetime(["2024-01-25", "2024-03-02", None])
    learned = Preparation.learn(column(days))
    for spelling in ("%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%b %d, %Y"):
        assert_identical(
            learned.apply(column(days)), learned.apply(column(days.strftime(spelling)))
        )


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["1.5", "2", "3"], "is text, but it holds numbers"),
        (["1,5", "2,5"], "is text, but it holds numbers"),
        ([1.5, 2, 3, "unknown"], "is text, but.*'unknown'"),
        (["1 kg", "2 kg", "3 kg"], "is text, but.*a unit"),
        (["10%", "20%", "35%"], "is text, but.*a unit"),
        ([1, np.inf], "holds inf at row 1"),
        (["01/02/2024", "03/04/2024"], "holds '01/02/2024', which could have the day or the month"),
    ],
)
def test_a_doubtful_column_is_refused_by_name(values, message):
    with pytest.raises(ValueError, match=f"column 'c' {message}"):
        Preparation.learn(column(values))


def test_a_numeric_column_that_turns_to_text_is_refused():
    with pytest.raises(ValueError, match="column 'c' must be numeric"):
        Preparation.learn(column([1, 2])).apply(column(["1", "x"]))


@pytest.mark.parametrize(
    ("name", "values"), [("who", [f"u{n}" for n in range(60)]), ("customer_ID", range(60))]
)
def test_an_id_is_left_out_and_named(name, values):
    table = shops()[0]
    with pytest.warns(IdColumnWarning, match=f"column '{name}' looks like an id"):
        assert Preparation.learn(table.assign(**{name: values})) == Preparation.learn(table)


def test_a_preparation_survives_json():
    learned = Preparation.learn(shops()[0], bins=4)
    assert Preparation.model_validate_json(learned.model_dump_json()) == learned
