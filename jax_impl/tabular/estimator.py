"""What the regressor and the classifier share: columns, training, embeddings and files."""

import abc
import json
import warnings
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
import pydantic
from jaxtyping import Float
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

import spec
from jax_impl.cells import find_columns, listing
from jax_impl.models import with_weights
from jax_impl.state import snapshot
from jax_impl.tabular import training
from jax_impl.tabular.columns import GAP
from jax_impl.tabular.preparation import Preparation
from jax_impl.train import predict
from spec import storage
from spec.arrays import Rows
from spec.models.base import Activation
from spec.models.embedding_net import embedding_size
from spec.training.prediction import BATCH_SIZE


class EmbeddingEstimator(BaseEstimator, abc.ABC):
    """A `spec.EmbeddingNet` behind scikit-learn's interface."""

    _loss: spec.Loss

    def __init__(
        self,
        *,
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
        self.categorical = categorical
        self.embedding_sizes = embedding_sizes
        self.hidden = hidden
        self.activation = activation
        self.dropout = dropout
        self.recipe = recipe
        self.validation_fraction = validation_fraction
        self.random_state = random_state
        self.progress = progress

    @abc.abstractmethod
    def _learn_targets(self, y: Any, seed: int) -> tuple[Rows, int]:
        """What the network is trained to give, and its number of outputs."""

    @abc.abstractmethod
    def _target_state(self) -> tuple[dict[str, Any], storage.Tensors]:
        """What `_learn_targets` learned, to be saved."""

    @abc.abstractmethod
    def _set_target_state(self, fields: dict[str, Any], tensors: storage.Tensors) -> None: ...

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def fit(self, X: Any, y: Any) -> Self:
        """Learns the preparation and the weights from these rows, and from no others."""
        self.__dict__.pop("model_", None)  # a fit that fails must not leave half of an older one
        if y is None:
            raise ValueError("fit requires y to be passed, but the target y is None")
        table = self._table(X, reset=True)
        if isinstance(y, pd.Series | pd.DataFrame):
            _check_apart(table, pd.DataFrame(y))
            if isinstance(X, pd.DataFrame):
                _check_same_order(X.index, y.index)
        seed = int(check_random_state(self.random_state).randint(2**31))
        stated = () if self.categorical is None else self.categorical
        self.preparation_ = Preparation.learn(table, stated, bins=training.bins_for(*table.shape))
        targets, outputs = self._learn_targets(y, seed)
        if len(targets) != len(table):
            raise ValueError(f"X has {len(table)} rows, but y has {len(targets)}")
        net = spec.EmbeddingNet(
            **self.preparation_.sizes,
            embedding_sizes=self._embedding_sizes(),
            embedding_init=spec.Normal(std=0.1),
            hidden=tuple(np.atleast_1d(self.hidden).tolist()),
            outputs=outputs,
            activation=self.activation,
            dropout=self.dropout,
        )
        data = self.preparation_.apply(table), targets
        self.model_, self.history_ = training.train(
            net, self._loss, self.recipe, data, self.validation_fraction, seed, self.progress
        )
        return self

    def embedding(self, column: Hashable) -> pd.DataFrame:
        """A categorical column's vectors, a row for each category. An unseen one gets zeros."""
        check_is_fitted(self)
        index = self._position(column)
        known = self.preparation_.categorical[index]
        labels = ["(missing)" if label == GAP else label for label in known.labels]
        vectors = snapshot(self.model_).weights[f"features.embeddings.{index}.weight"]
        return pd.DataFrame(vectors, pd.Index(labels, name=known.name)).add_prefix("dimension ")

    def save(self, path: storage.PathLike) -> None:
        """Writes one safetensors file, with no pickle in it."""
        check_is_fitted(self)
        fields, tensors = self._target_state()
        settings = self.get_params(deep=False)
        if isinstance(self.random_state, np.random.RandomState):
            settings["random_state"] = None
        if isinstance(sizes := self.embedding_sizes, Mapping):
            settings["embedding_sizes"] = {str(name): size for name, size in sizes.items()}
        fields |= {
            "settings": settings,
            "n_features_in": self.n_features_in_,
            "feature_names_in": getattr(self, "feature_names_in_", None),
            "preparation": self.preparation_,
            "model": self.model_.config,
            "history": self.history_.json_fields(),
        }
        tensors |= {"losses": self.history_.losses} | snapshot(self.model_).weights
        storage.write(path, self._kind(), json.loads(json.dumps(fields, default=_plain)), tensors)

    @classmethod
    def load(cls, path: storage.PathLike) -> Self:
        """The fitted estimator that `save` wrote. Loading runs no code from the file."""
        with storage.reading(path, cls._kind()) as (fields, tensors):
            settings = {name: with_tuples(value) for name, value in fields["settings"].items()}
            if settings["recipe"] is not None:
                settings["recipe"] = spec.Recipe.model_validate(settings["recipe"])
            self = cls(**settings)
            self.n_features_in_ = fields["n_features_in"]
            if fields["feature_names_in"] is not None:
                self.feature_names_in_ = np.array(fields["feature_names_in"], object)
            self.preparation_ = Preparation.model_validate(fields["preparation"])
            self.history_ = spec.History(tensors["losses"], **fields["history"])
            self._set_target_state(fields, tensors)
            net = spec.EmbeddingNet.model_validate(fields["model"])
            weights = {name: tensors[name] for name in net.parameters()}
            self.model_ = with_weights(net, weights, np.dtype(np.float32))
        return self

    @classmethod
    def _kind(cls) -> str:
        return f"fitted {cls.__name__}"

    def _table(self, X: Any, *, reset: bool) -> pd.DataFrame:
        """A DataFrame is matched by name. An array stands for the training columns, in order."""
        if isinstance(X, pd.DataFrame):
            if reset:
                self.n_features_in_ = X.shape[1]
                self.feature_names_in_ = np.array([str(name) for name in X.columns], object)
            if hasattr(self, "feature_names_in_"):
                return X
        array = validate_data(
            self,
            np.array(X, object) if isinstance(X, list) else X,
            reset=reset,
            dtype=None,
            ensure_all_finite=False,
        )
        return pd.DataFrame(array, columns=getattr(self, "feature_names_in_", None))

    def _outputs(self, X: Any) -> Float[np.ndarray, "rows outputs"]:
        check_is_fitted(self)
        table = self._table(X, reset=False)
        # In whole batches, a row's result is the same to the last bit whatever comes with it.
        padding = (0, max(0, BATCH_SIZE - len(table))), (0, 0)
        inputs = {k: np.pad(v, padding) for k, v in self.preparation_.apply(table).items()}
        outputs = predict(self.model_, inputs, progress=self.progress)
        return outputs[: len(table)].astype(np.float64)

    def _position(self, column: Hashable) -> int:
        names = [known.name for known in self.preparation_.categorical]
        try:
            return names.index(str(*find_columns(pd.DataFrame(columns=names), [str(column)])))
        except ValueError:
            raise ValueError(
                f"{column!r} is not a categorical column; those are {listing(names) or 'none'}"
            ) from None

    def _embedding_sizes(self) -> tuple[int, ...] | None:
        stated, cardinalities = self.embedding_sizes, self.preparation_.sizes["cardinalities"]
        if not isinstance(stated, Mapping):
            return None if stated is None else (stated,) * len(cardinalities)
        sizes = {self._position(name): size for name, size in stated.items()}
        return tuple(sizes.get(i, embedding_size(count)) for i, count in enumerate(cardinalities))


def _check_apart(table: pd.DataFrame, targets: pd.DataFrame) -> None:
    """By value, since the copy in `y` may have another type or index."""
    for name in set(table.columns) & set(targets.columns):
        own, theirs = (side[[name]].to_numpy(object, na_value=None) for side in (table, targets))
        if np.array_equal(own, theirs):
            raise ValueError(f"column {name!r} is in both X and y; drop it from X")


def _check_same_order(own: pd.Index, theirs: pd.Index) -> None:
    """Only a warning, since an index that one of the two has lost looks just the same."""
    if len(own) == len(theirs) and not own.equals(theirs) and set(own) == set(theirs):
        warnings.warn(
            "X and y have the same index in another order, and their rows are paired by position; "
            "pass y.loc[X.index] to pair them by index, or y.to_numpy() if they are in order",
            stacklevel=3,
        )


def with_tuples(value: Any) -> Any:
    """A value from JSON, which has made lists of its tuples."""
    return tuple(map(with_tuples, value)) if isinstance(value, list) else value


def _plain(value: Any) -> Any:
    """For JSON, what is not already one of its types."""
    if isinstance(value, pydantic.BaseModel):
        return value.model_dump(mode="json")
    if hasattr(value, "tolist"):
        return value.tolist()
    return list(value) if isinstance(value, Iterable) else str(value)
