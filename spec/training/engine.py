"""What the loop asks of a framework."""

import abc
from typing import Any

import numpy as np
from jaxtyping import Float

from spec.arrays import Inputs, Rows
from spec.checkpoint import Checkpoint
from spec.initializers import Shape
from spec.losses import Loss
from spec.models.base import Model, config_of
from spec.optimizers import Optimizer
from spec.recipe import Recipe
from spec.training.batches import Steps


class Engine(abc.ABC):
    """A model and its optimizer. Between calls, the model holds the current weights.

    `custom_loss` and `custom_optimizer` are the caller's own, which stand in for the recipe's.
    `dtype` is the type of the model's weights.
    """

    leads: bool = True
    """Among processes that train together, whether this one writes files and shows progress."""

    prefetches: bool = False
    """Whether a stream may be read on another thread. A DataLoader draws from PyTorch's generator,
    which PyTorch's own steps need for dropout."""

    stride_seconds: float = 0.25
    """`run` gets as many steps at once as take about this long: few enough for Ctrl-C to feel
    prompt, and enough for the cost of a call to vanish."""

    def __init__(
        self, model: Any, recipe: Recipe, custom_loss: Any, custom_optimizer: Any, dtype: np.dtype
    ) -> None:
        if not isinstance(recipe, Recipe):
            raise TypeError(f"recipe must be a spec.Recipe, not {type(recipe).__name__}")
        for name, custom in (("loss", custom_loss), ("optimizer", custom_optimizer)):
            if custom is None and getattr(recipe, name) is None:
                raise ValueError(f"the recipe has no {name}; give it one, or pass {name}= to fit")
            if isinstance(custom, Loss | Optimizer):
                raise TypeError(f"{custom} belongs in the recipe; {name}= is for one of your own")
        if custom_optimizer is not None and recipe.schedule is not None:
            raise ValueError(
                "the recipe's schedule cannot drive the optimizer passed to fit; "
                "describe the optimizer in the recipe, or take the schedule out of it"
            )
        if recipe.precision is not None and dtype != np.float32:
            raise ValueError(f"mixed precision needs float32 weights, but the model's are {dtype}")
        self.model = model
        self.dtype = dtype
        self.recipe = recipe
        self.config: Model | None = config_of(model)
        self.loss: Loss | None = recipe.loss if custom_loss is None else None
        self.custom_loss = custom_loss
        self.custom_optimizer = custom_optimizer

    @abc.abstractmethod
    def row_shape(self, inputs: Inputs) -> Shape:
        """The shape of one row of the output, as the loss sees it."""

    @abc.abstractmethod
    def run(self, steps: Steps) -> Float[np.ndarray, " steps"]:
        """Takes the steps and gives their losses.

        Dropout depends only on the recipe's seed and the step's number, so steps can be repeated.
        """

    @abc.abstractmethod
    def evaluate(self, inputs: Inputs, targets: Rows) -> tuple[Rows, float, float]:
        """With dropout off: the outputs, the loss summed, and what its mean would divide by."""

    @abc.abstractmethod
    def mark(self) -> Any:
        """A copy of all the state that `run` changes."""

    @abc.abstractmethod
    def rewind(self, mark: Any) -> None:
        """Goes back to a mark, which stays usable."""

    @abc.abstractmethod
    def snapshot(self, *, optimizer: bool) -> Checkpoint:
        """A copy of the weights, and of the optimizer if asked."""

    @abc.abstractmethod
    def restore(self, checkpoint: Checkpoint) -> None:
        """Loads the weights, and the optimizer if the checkpoint holds one."""

    def non_finite(self) -> set[str]:
        """The names of the weights that hold a NaN or an infinity."""
        weights = self.snapshot(optimizer=False).weights
        return {name for name, tensor in weights.items() if not np.isfinite(tensor).all()}

    def check(self, name: str, array: Rows) -> None:  # noqa: B027
        """Refuses values that the framework could not hold."""

    def release(self) -> None:  # noqa: B027
        """Called before the caller's code next sees the model."""

    def agree(self, number: int) -> int:
        """The leading process's `number`."""
        return number
