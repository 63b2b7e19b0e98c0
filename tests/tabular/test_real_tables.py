"""The whole jobs, on real data."""

import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyRegressor
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import KFold, cross_val_predict

import jax_impl
import spec
from jax_impl.data import load_table
from jax_impl.tabular import (
    EmbeddingClassifier,
    EmbeddingRegressor,
    Preparation,
    group_rows,
    write_submission,
)

pytestmark = pytest.mark.slow


def test_adult_with_default_settings(data_dir, record_property):
    train, test = (load_table(data_dir / "adult", split) for split in ("train", "test"))
    classifier = EmbeddingClassifier().fit(train.drop(columns="income"), train["income"])
    auc = roc_auc_score(test["income"], classifier.predict_proba(test)[:, 1])
    record_property("AUC", auc)
    assert auc >= 0.91


@pytest.mark.filterwarnings("ignore::jax_impl.tabular.UnseenCategoryWarning")
def test_the_ligand_screen_beats_each_targets_mean(data_dir, record_property):
    table = load_table(data_dir / "ligand_screen")
    X, y = table.iloc[:, :2], table.iloc[:, 2:]
    folds = KFold(5, shuffle=True, random_state=0)
    ours, means = (
        spec.metrics.mrrmse(cross_val_predict(estimator, X, y, cv=folds), y)
        for estimator in (EmbeddingRegressor(), DummyRegressor())
    )
    record_property("MRRMSE", (ours, means))
    assert ours < means


def test_credit_statements_as_sequences(data_dir, record_property):
    wide = load_table(data_dir / "credit_default").rename(columns={"PAY_0": "PAY_1"})
    long = pd.wide_to_long(wide, ["PAY_", "BILL_AMT", "PAY_AMT"], "ID", "months_ago").reset_index()
    long["month"], target = -long["months_ago"], "default_payment_next_month"
    parts = long[long["ID"] % 5 > 1], long[long["ID"] % 5 == 1], long[long["ID"] % 5 == 0]
    features = parts[0].drop(columns=["ID", "month", "months_ago", target])
    preparation = Preparation.learn(features, ["PAY_", "SEX", "EDUCATION", "MARRIAGE"])
    train, valid, test = (group_rows(p, preparation, "ID", "month", target=target) for p in parts)
    model = jax_impl.build_model(spec.RowEncoder(**preparation.sizes, max_rows=6, outputs=2))
    recipe = spec.Recipe(
        loss=spec.CrossEntropy(),
        optimizer=spec.AdamW(lr=2e-3),
        batch_size=256,
        epochs=10,
        early_stopping=spec.EarlyStopping(patience=3),
    )
    jax_impl.fit(model, recipe, (train.inputs, train.targets), (valid.inputs, valid.targets))
    auc = roc_auc_score(test.targets, np.diff(jax_impl.predict(model, test.inputs)))
    record_property("AUC", auc)
    assert auc >= 0.77


def test_open_problems_down_to_the_submission(data_dir, tmp_path):
    pairs = load_table(data_dir / "op2" / "train_pairs.csv")
    genes = (data_dir / "op2" / "genes.txt").read_text().split()
    rng = np.random.default_rng(0)
    causes = np.hstack(
        [
            rng.normal(size=(pairs[name].nunique(), size))[pairs[name].factorize()[0]]
            for name, size in (("cell_type", 2), ("sm_name", 5))
        ]
    )
    hidden = np.tanh(causes @ rng.normal(size=(7, 8)) / 3)
    synthetic = hidden @ rng.normal(size=(8, len(genes))) + rng.normal(0, 0.1, (614, len(genes)))
    recipe = spec.Recipe(
        optimizer=spec.SGD(lr=0.1, momentum=0.9),
        epochs=5000,
        validate_every=100,
        early_stopping=spec.EarlyStopping(metric="r2", target=0.95),
    )
    regressor = EmbeddingRegressor(
        n_components=35,
        embedding_sizes={"cell_type": 2, "sm_name": 5},
        hidden=(16,),
        dropout=0,
        recipe=recipe,
        validation_fraction=0,
    ).fit(pairs, pd.DataFrame(synthetic, columns=genes))
    assert regressor.history_.stopped_early
    assert spec.metrics.r2(regressor.predict(pairs), synthetic) > 0.9
    write_submission(regressor, load_table(data_dir / "op2" / "id_map.csv"), tmp_path / "out.csv")
    header, *rows = (line.split(",") for line in (tmp_path / "out.csv").read_text().splitlines())
    assert header == ["id", *genes]
    assert np.array(rows, float).shape == (255, 18_212)
