"""From a DataFrame to predictions and plots: estimators, and rows as tokens."""

from jax_impl.tabular.classifier import EmbeddingClassifier
from jax_impl.tabular.columns import IdColumnWarning, UnseenCategoryWarning
from jax_impl.tabular.grouping import Groups, group_rows
from jax_impl.tabular.plots import plot_embedding, plot_embedding_pairs, plot_play
from jax_impl.tabular.preparation import Preparation
from jax_impl.tabular.regressor import EmbeddingRegressor
from jax_impl.tabular.submission import write_submission

__all__ = [
    "EmbeddingClassifier",
    "EmbeddingRegressor",
    "Groups",
    "IdColumnWarning",
    "Preparation",
    "UnseenCategoryWarning",
    "group_rows",
    "plot_embedding",
    "plot_embedding_pairs",
    "plot_play",
    "write_submission",
]
