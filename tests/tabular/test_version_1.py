"""Estimators of format version 1, which every later release must open. Never write them anew.

They were fitted on synthetic rows. `rows.csv` holds others, with what each predicted for them.
"""

from pathlib import Path

import pandas as pd
import pytest

from jax_impl.tabular import EmbeddingClassifier, EmbeddingRegressor, UnseenCategoryWarning
from spec.parity.tolerances import Tolerance
from tests.support.agreement import assert_agree

FOLDER = Path(__file__).parent / "version_1"
ROWS = pd.read_csv(FOLDER / "rows.csv")


def test_the_stored_classifier_predicts_as_it_did():
    classifier = EmbeddingClassifier.load(FOLDER / "classifier.safetensors")
    with pytest.warns(UnseenCategoryWarning, match="'Bern'"):
        probabilities = classifier.predict_proba(ROWS)
    assert classifier.classes_.tolist() == ["large", "small"]
    assert_agree(ROWS[classifier.classes_].to_numpy(), probabilities, Tolerance.FLOAT32)


def test_the_stored_regressor_predicts_as_it_did():
    regressor = EmbeddingRegressor.load(FOLDER / "regressor.safetensors")
    with pytest.warns(UnseenCategoryWarning, match="'Bern'"):
        predictions = regressor.predict(ROWS)
    assert predictions.columns.tolist() == ["sales", "costs", "visits"]
    assert_agree(ROWS[predictions.columns].to_numpy(), predictions.to_numpy(), Tolerance.FLOAT32)
