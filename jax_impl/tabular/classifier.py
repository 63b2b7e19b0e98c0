"""Classification from a DataFrame."""

from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int, Shaped
from sklearn.base import ClassifierMixin
from sklearn.utils.extmath import softmax
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, column_or_1d

import spec
from jax_impl.tabular.estimator import EmbeddingEstimator
from spec.storage import Tensors


class EmbeddingClassifier(ClassifierMixin, EmbeddingEstimator):
    """A scikit-learn classifier for tables with categories, numbers, dates and gaps.

    Args:
        categorical: Columns that are categories whatever they look like, such as integer codes.
        embedding_sizes: The length of the vectors, for all categorical columns or by name.
        hidden: The widths of the hidden layers.
        activation: Follows each hidden layer.
        dropout: Follows each activation.
        recipe: How to train. Its loss and optimizer may be left out, and its seed is replaced.
            By default, AdamW until the validation loss stops falling.
        validation_fraction: The share of the rows held out, if the recipe stops early or has
            metrics. With 0, those are judged on the training rows.
        random_state: Decides the weights, the batches, the dropout and the rows held out.
        progress: Whether work of over two seconds shows a progress bar.

    Attributes:
        classes_: The labels, in the order of `predict_proba`'s columns.
        preparation_: What was learned about the columns.
        model_: The trained `nnx.Module`.
        history_: The run that decided when to stop.
    """

    _loss = spec.CrossEntropy()

    def predict_proba(self, X: Any) -> Float[np.ndarray, "rows classes"]:
        """Each class's probability."""
        outputs = self._outputs(X)
        return softmax(outputs) if len(outputs) else outputs

    def predict(self, X: Any) -> Shaped[np.ndarray, " rows"]:
        """The likeliest class."""
        likeliest = self._outputs(X).argmax(1)
        return self.classes_[likeliest]

    def _learn_targets(self, y: Any, seed: int) -> tuple[Int[np.ndarray, " rows"], int]:
        name = f"column {y.name!r}" if getattr(y, "name", None) is not None else "y"
        # scikit-learn would make floats of pandas' nullable integers and booleans.
        labels = column_or_1d(y.to_numpy() if isinstance(y, pd.Series) else y, warn=True)
        if (gaps := pd.isna(labels)).any():
            raise ValueError(f"{name} holds NaN at row {gaps.argmax()}; drop rows without a label")
        if labels.dtype == object and not all(isinstance(label, str) for label in labels):
            labels = pd.Series(labels).infer_objects().to_numpy()
            if labels.dtype == object:
                raise ValueError(
                    f"Unknown label type: {name} must hold only words or only integers; "
                    "convert it with astype(str)"
                )
        if labels.dtype.kind == "f":
            check_array(labels, ensure_2d=False, input_name=name)
        check_classification_targets(labels)
        ids, self.classes_ = pd.factorize(labels, sort=True)
        if len(self.classes_) < 2:
            raise ValueError(f"{name} has only one class, {labels[0]!r}; it needs two or more")
        return ids, len(self.classes_)

    def _target_state(self) -> tuple[dict[str, Any], Tensors]:
        return {"classes": self.classes_, "classes_dtype": self.classes_.dtype.str}, {}

    def _set_target_state(self, fields: dict[str, Any], tensors: Tensors) -> None:
        self.classes_ = np.array(fields["classes"], fields["classes_dtype"])
