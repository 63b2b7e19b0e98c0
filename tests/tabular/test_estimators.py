import numpy as np
import pandas as pd
import pytest
import sklearn.metrics
from sklearn.base import clone
from sklearn.impute import SimpleImputer
from sklearn.model_selection import cross_val_score, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import jax_impl
import spec
from jax_impl.tabular import (
    EmbeddingClassifier,
    EmbeddingRegressor,
    UnseenCategoryWarning,
    write_submission,
)
from spec.parity.tolerances import Tolerance
from tests.support.agreement import assert_agree, assert_identical
from tests.tabular.common import QUICK, shops

X, SALES = shops()
SIZES = pd.Series(np.where(SALES > 100, "large", "small"), name="kind")
GENES = pd.DataFrame(np.outer(SALES, [1, -2, 0, 4]) + np.arange(4), columns=["a", "b,c", "d", "=e"])


@pytest.fixture(scope="module")
def regressor():
    return EmbeddingRegressor(**QUICK).fit(X, SALES)


@pytest.fixture(scope="module")
def reduced():
    return EmbeddingRegressor(n_components=1, **QUICK).fit(X, GENES)


@pytest.fixture(scope="module")
def classifier():
    return EmbeddingClassifier().fit(X, SIZES)


def weights(estimator):
    return jax_impl.snapshot(estimator.model_).weights


def test_the_regressor_predicts_new_rows_in_the_targets_units(regressor):
    assert regressor.score(*shops(seed=1)) > 0.95


def test_the_classifier_predicts_labels_with_default_settings(classifier):
    assert classifier.classes_.tolist() == ["large", "small"]
    assert classifier.predict(X).tolist() == SIZES.tolist()
    assert_agree(np.ones(len(X)), classifier.predict_proba(X).sum(1))


def test_reduced_targets_come_back_in_full_under_their_names(reduced):
    later = X.set_axis(X.index + 100)
    predictions = reduced.predict(later)
    assert reduced.model_.config.outputs == 1
    assert predictions.columns.equals(GENES.columns)
    assert predictions.index.equals(later.index)
    assert spec.metrics.r2(predictions, GENES) > 0.95
    assert reduced.score(X, GENES.iloc[:, ::-1]) == reduced.score(X, GENES)


def test_a_recipes_r2_is_the_explained_share_of_the_reduced_targets():
    genes = GENES + np.random.default_rng(0).normal(size=GENES.shape)
    recipe = QUICK["recipe"].replace(metrics=("r2",), validate_every=150)
    found = EmbeddingRegressor(n_components=3, hidden=(8,), recipe=recipe, validation_fraction=0)
    found.fit(X, genes)
    strongest = np.linalg.svd(genes - genes.mean())[2][:3]
    assert_agree(strongest.T @ strongest, found.components_.T @ found.components_)
    pair = genes @ strongest.T, found.predict(X) @ strongest.T
    share = sklearn.metrics.r2_score(*pair, multioutput="variance_weighted")
    assert_agree(share, found.history_.valid["r2"][-1], Tolerance.FLOAT32)


def test_metrics_follow_their_definitions():
    outputs, targets = np.random.default_rng(0).normal(size=(2, 9, 4))
    targets[:, 0] = 1
    by_row = sklearn.metrics.root_mean_squared_error(targets.T, outputs.T)
    assert_agree(by_row, spec.metrics.mrrmse(outputs, targets))
    assert_agree(sklearn.metrics.r2_score(targets, outputs), spec.metrics.r2(outputs, targets))


def test_random_state_decides_the_result_and_the_table_is_untouched(regressor):
    assert_identical(weights(regressor), weights(clone(regressor).fit(X, SALES)))
    other = clone(regressor).set_params(random_state=1).fit(X, SALES)
    assert (other.predict(X) != regressor.predict(X)).all()
    pd.testing.assert_frame_equal(X, shops()[0])


def test_changing_held_out_rows_changes_nothing_that_was_learned(reduced):
    split = [(np.arange(60), np.arange(60, 80))]
    table, genes = pd.concat([X, X[:20]]), pd.concat([GENES, GENES[:20]])
    table.iloc[60:] = "Paris", 1e6
    genes.iloc[60:] = np.random.default_rng(0).normal(0, 1e6, (20, 4))
    with pytest.warns(UnseenCategoryWarning):
        (found,) = cross_validate(reduced, table, genes, cv=split, return_estimator=True)[
            "estimator"
        ]
    assert found.preparation_ == reduced.preparation_
    assert_identical(weights(reduced), weights(found))
    for name in ("components_", "target_mean_", "target_scale_"):
        assert_identical(getattr(reduced, name), getattr(found, name))


def test_an_unseen_category_is_the_average_one_and_no_other(regressor):
    vectors = regressor.embedding("city")
    assert_agree(np.zeros(vectors.shape[1]), vectors.mean(), Tolerance.FLOAT32, terms=1e3)
    rows = pd.DataFrame({"city": ["Paris", "Bern", *vectors.index], "size": 50})
    with pytest.warns(UnseenCategoryWarning, match="column 'city' has 2 values"):
        paris, bern, *known = regressor.predict(rows)
    assert paris == bern
    assert paris not in known


def test_a_category_met_only_in_validation_gets_the_neutral_vector():
    stopping = spec.Recipe(epochs=1, early_stopping=spec.EarlyStopping(patience=1))
    table = pd.DataFrame({"c": np.arange(40)})
    found = EmbeddingRegressor(categorical=["c"], recipe=stopping, validation_fraction=0.5)
    assert (found.fit(table, SALES[:40]).embedding("c") == 0).all(axis=1).sum() == 20


def test_an_embedding_is_labelled(regressor):
    vectors = regressor.embedding("city")
    assert (vectors.index.name, vectors.index.tolist()) == ("city", ["Lyon", "Oslo", "Rome"])
    with pytest.raises(ValueError, match="'size' is not a categorical column; those are 'city'"):
        regressor.embedding("size")


@pytest.mark.parametrize("name", ["regressor", "reduced", "classifier"])
def test_a_saved_estimator_predicts_the_same(name, request, tmp_path):
    estimator = request.getfixturevalue(name)
    estimator.save(tmp_path / "saved")
    loaded = type(estimator).load(tmp_path / "saved")
    assert spec.storage.is_safetensors(tmp_path / "saved")
    assert loaded.get_params() == estimator.get_params()
    pd.testing.assert_frame_equal(
        pd.DataFrame(loaded.predict(X)), pd.DataFrame(estimator.predict(X)), check_exact=True
    )


def test_they_work_in_a_pipeline_under_cross_validation():
    pipeline = make_pipeline(SimpleImputer(), EmbeddingClassifier(**QUICK))
    assert cross_val_score(pipeline, X[["size"]], X["size"] > 52, cv=2).min() > 0.85


@pytest.mark.parametrize(
    ("estimator", "table", "targets", "message"),
    [
        (EmbeddingRegressor(), X, SALES[:5], "X has 60 rows, but y has 5"),
        (EmbeddingRegressor(), X.assign(sales=SALES), SALES, "'sales' is in both X and y"),
        (EmbeddingRegressor(), X, SALES.mask(X.index == 3), "'sales' holds nan at row 3"),
        (EmbeddingRegressor(), X, SIZES, "'kind' must be numeric"),
        (EmbeddingRegressor(n_components=5), X, GENES, "n_components must be from 1 to 4"),
        (EmbeddingRegressor(embedding_sizes={"town": 2}), X, SALES, "'town' is not a categorical"),
        (EmbeddingRegressor(categorical=["town"]), X, SALES, "column 'town' is missing"),
        (EmbeddingClassifier(), X, SIZES.mask(X.index == 3), "'kind' holds NaN at row 3"),
        (EmbeddingClassifier(), X, ["a"] * 60, "only one class"),
    ],
)
def test_bad_input_is_refused_with_its_cause(estimator, table, targets, message):
    with pytest.raises(ValueError, match=message):
        estimator.fit(table, targets)


def test_a_submission_holds_each_id_and_its_predictions(reduced, tmp_path):
    id_map = X.assign(id=X.index[::-1])
    write_submission(reduced, id_map, tmp_path / "submission.csv")
    written = pd.read_csv(tmp_path / "submission.csv", index_col="id")
    assert written.index.tolist() == id_map["id"].tolist()
    assert written.columns.tolist() == ["a", "b,c", "d", "'=e"]
    assert_identical(reduced.predict(X).to_numpy(np.float32), written.to_numpy(np.float32))
    with pytest.raises(ValueError, match="column 'id' needs a different id in each row"):
        write_submission(reduced, X.assign(id=0), tmp_path / "submission.csv")


@pytest.mark.slow
@pytest.mark.parametrize("kind", [EmbeddingClassifier, EmbeddingRegressor])
def test_scikit_learns_checks_pass_with_default_settings(kind):
    check_estimator(kind())
