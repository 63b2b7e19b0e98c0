"""The record of a training run."""

import dataclasses
from typing import Any, Self

import numpy as np
from jaxtyping import Float

from spec import storage


@dataclasses.dataclass(frozen=True, eq=False)
class History:
    """What `fit` returns, and what it shows to a callback on the way.

    Attributes:
        losses: The training loss of each optimizer step, in the model's type.
        epochs: Epochs completed.
        valid: Columns with a value for each validation: "epoch", "loss" and the recipe's metrics.
        best_epoch: With early stopping, the epoch whose weights the model is left with.
        stopped_early: Whether early stopping ended the run.
        precision: The 16-bit type that the steps were computed in, if any.
    """

    losses: Float[np.ndarray, " steps"]
    epochs: int = 0
    valid: dict[str, list[float]] = dataclasses.field(default_factory=dict)
    best_epoch: int | None = None
    stopped_early: bool = False
    precision: str | None = None

    def __repr__(self) -> str:
        facts = [f"{len(self.losses)} steps", f"{self.epochs} epochs"]
        facts += [f"last loss {loss:.4g}" for loss in self.losses[-1:]]
        facts += [f"valid {k} {v[-1]:.4g}" for k, v in self.valid.items() if k != "epoch"]
        if self.best_epoch is not None:
            facts.append(f"best epoch {self.best_epoch}")
        return f"History({', '.join(facts)})"

    def json_fields(self) -> dict[str, Any]:
        """Everything but the losses, which are stored as a tensor."""
        return {key: value for key, value in vars(self).items() if key != "losses"}

    def save(self, path: storage.PathLike) -> None:
        storage.write(path, "history", self.json_fields(), {"losses": self.losses})

    @classmethod
    def load(cls, path: storage.PathLike) -> Self:
        with storage.reading(path, "history") as (fields, tensors):
            return cls(tensors["losses"], **fields)
