"""Regression from a DataFrame, on one target or on many thousands."""

import numbers
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float
from sklearn.base import RegressorMixin
from sklearn.preprocessing import StandardScaler
from sklearn.utils import Tags
from sklearn.utils.extmath import randomized_svd
from sklearn.utils.validation import check_array

import spec
from jax_impl.cells import find_columns
from jax_impl.tabular.columns import as_numbers
from jax_impl.tabular.estimator import EmbeddingEstimator, with_tuples
from spec.models.base import Activation
from spec.storage import Tensors

Targets = Float[np.ndarray, "rows targets"]


class EmbeddingRegressor(RegressorMixin, EmbeddingEstimator):
    """A scikit-learn regressor for tables with categories, numbers, dates and gaps.

    It has the arguments and attributes of `EmbeddingClassifier`, and these.

    Args:
        n_components: If given, the network learns this many components of the centred targets,
            found by truncated SVD. If not, it learns each target, standardized.

    Attributes:
        components_: An orthonormal basis of the space that the SVD found, of shape
            `(n_components, targets)`, or None.
        target_names_: The columns of `y`, if it was a DataFrame.
    """

    _loss = spec.MSE()

    def __init__(
        self,
        *,
        n_components: int | None = None,
        categorical: Sequence[Hashable] = (),
        embedding_sizes: int | Mapping[Hashable, int] | None = None,
        hidden: Sequence[int] = (128, 64),
        activation: Activation = "relu",
        dropout: float = 0.1,
        recipe: spec.Recipe | None = None,
        validation_fraction: float = 0.15,
        random_state: int | np.random.RandomState | None = 0,
        progress: bool = True,
    ) -> None:
        super().__init__(
            categorical=categorical,
            embedding_sizes=embedding_sizes,
            hidden=hidden,
            activation=activation,
            dropout=dropout,
            recipe=recipe,
            validation_fraction=validation_fraction,
            random_state=random_state,
            progress=progress,
        )
        self.n_components = n_components

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def predict(self, X: Any) -> Any:
        """Every target in its own units: a DataFrame if `y` was one, else an array like `y`."""
        values = self._outputs(X) * self.target_scale_
        if self.components_ is not None:
            values = values @ self.components_
        values = values.reshape(len(values), *self.target_mean_.shape) + self.target_mean_
        if self.target_names_ is None:
            return values
        index = X.index if isinstance(X, pd.DataFrame) else None
        return pd.DataFrame(values, index, self.target_names_, copy=False)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R², averaged over the targets, which are matched by name."""
        names = getattr(self, "target_names_", None)
        if isinstance(y, pd.DataFrame) and names is not None:
            y = y[find_columns(y, names)]
        return super().score(X, y, sample_weight)

    def _learn_targets(self, y: Any, seed: int) -> tuple[Targets, int]:
        self.target_names_ = y.columns if isinstance(y, pd.DataFrame) else None
        values = _as_targets(y)
        self.target_mean_ = np.asarray(values.mean(0))
        centred = (values - self.target_mean_).reshape(len(values), -1)
        if self.n_components is None:
            self.components_ = None
            scale = StandardScaler(with_mean=False).fit(centred).scale_
            self.target_scale_ = scale * (np.ptp(centred, axis=0) > 0)  # a constant stays exact
        else:
            self.components_ = _components(centred, self.n_components, seed)
            centred = centred @ self.components_.T
            # One scale for all keeps the loss in proportion to the error in the full space.
            self.target_scale_ = np.asarray(centred.std())
            scale = self.target_scale_ or 1
        return centred / scale, centred.shape[1]

    def _target_state(self) -> tuple[dict[str, Any], Tensors]:
        tensors = {"target_mean": self.target_mean_, "target_scale": self.target_scale_}
        if self.components_ is not None:
            tensors["components"] = self.components_
        return {"target_names": self.target_names_}, tensors

    def _set_target_state(self, fields: dict[str, Any], tensors: Tensors) -> None:
        names = with_tuples(fields["target_names"])
        self.target_names_ = names and pd.Index(list(names))
        self.target_mean_, self.target_scale_ = tensors["target_mean"], tensors["target_scale"]
        self.components_ = tensors.get("components")


def _as_targets(y: Any) -> Float[np.ndarray, "rows *targets"]:
    if not isinstance(y, pd.DataFrame | pd.Series):
        return check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")
    table = y if isinstance(y, pd.DataFrame) else y.to_frame("y" if y.name is None else y.name)
    find_columns(table, [])
    for name, dtype in table.dtypes.items():
        if dtype.kind == "m":  # the predictions would be bare numbers, in a unit nobody chose
            raise ValueError(
                f"target column {name!r} holds durations; divide it by a unit, "
                "such as pandas.Timedelta(days=1)"
            )
        if dtype.kind not in "biuf":
            as_numbers(table[name])
    values = table.to_numpy(np.float64, na_value=np.nan)
    if not np.isfinite(values).all():
        row, column = np.argwhere(~np.isfinite(values))[0]
        raise ValueError(
            f"target column {table.columns[column]!r} holds {values[row, column]} at row {row}, "
            "but NaN and infinity cannot be learned; drop or mend that row"
        )
    return values.reshape(y.shape)


def _components(centred: Targets, count: int, seed: int) -> Float[np.ndarray, "count targets"]:
    if not isinstance(count, numbers.Integral) or not 1 <= count <= min(centred.shape):
        raise ValueError(
            f"n_components must be from 1 to {min(centred.shape)} for {len(centred)} rows of "
            f"{centred.shape[1]} targets, not {count!r}"
        )
    _, singular, components = randomized_svd(centred, count, n_iter=4, random_state=seed)
    return _evened(components, singular**2)


def _evened(
    components: Float[np.ndarray, "count targets"], variances: Float[np.ndarray, " count"]
) -> Float[np.ndarray, "count targets"]:
    """Rotates the components, two at a time, until each carries the same variance.

    That changes no squared error. But R² is a mean over the outputs, which faint components would
    drag down; now it is the share of all their variance that is explained.
    """
    components, excess = components.copy(), variances - variances.mean()
    while excess.min() < 0 < excess.max():
        high, low = pair = [excess.argmax(), excess.argmin()]
        cos, sin = np.sqrt(np.abs(excess[[low, high]]) / np.ptp(excess))
        components[pair] = np.array([[cos, sin], [-sin, cos]]) @ components[pair]
        excess[pair] = 0, excess[pair].sum()
    return components
