"""The order in which rows reach the model. One seed gives the same order in both frameworks."""

from collections.abc import Iterable
from typing import NamedTuple, Protocol

import numpy as np
from jaxtyping import Int

from spec.recipe import Recipe
from spec.training.examples import Examples


class Steps(NamedTuple):
    """Consecutive optimizer steps, from step number `first`.

    `rows` indexes `examples`. A step is one or more batches, and -1 fills up a short one.
    """

    examples: Examples
    rows: Int[np.ndarray, "steps batches batch_size"]
    first: int

    @property
    def whole(self) -> bool:
        """Whether each step is one batch of all the examples, in their order."""
        return self.rows.shape[1:] == (1, self.examples.rows)

    def head(self, count: int) -> "Steps":
        return self._replace(rows=self.rows[:count])

    def batches(self, step: int) -> list[Examples]:
        """The batches of one of these steps."""
        return [self.examples.take(rows[rows >= 0]) for rows in self.rows[step] if rows[0] >= 0]


class Source(Protocol):
    """Training data with a position in it: `epoch` whole epochs and `epoch_step` steps."""

    epoch: int
    epoch_step: int

    @property
    def steps_per_epoch(self) -> int | None:
        """None if the data does not say how long it is."""

    def take(self, first: int, most: int, until_epoch: int) -> Steps:
        """Moves on by up to `most` steps, the first numbered `first`, but not past an epoch."""

    def parts(self) -> Iterable[Examples]:
        """All the rows, whatever the position."""

    def fingerprint(self) -> str:
        """A digest that tells this data from other data."""


class InMemory:
    """A `Source` over arrays. Each epoch's order depends only on the seed and its number."""

    def __init__(self, examples: Examples, recipe: Recipe) -> None:
        self.examples = examples
        self.epoch = self.epoch_step = 0
        self._step_shape = step_shape(recipe, examples.rows)
        self.steps_per_epoch = -(-examples.rows // np.prod(self._step_shape).item())
        self._whole = self._step_shape == (1, examples.rows)
        self._seed = recipe.seed if recipe.shuffle else None
        self._order: tuple[int, np.ndarray] | None = None

    def take(self, first: int, most: int, until_epoch: int) -> Steps:
        if self._whole:  # nothing to shuffle, and perhaps thousands of epochs at once
            count = min(most, until_epoch - self.epoch)
            self.epoch += count
            rows = np.broadcast_to(np.arange(self.examples.rows), (count, *self._step_shape))
            return Steps(self.examples, rows, first)
        most = min(most, max(1, 2**22 // np.prod(self._step_shape).item()))
        parts = []
        while most and self.epoch < until_epoch:
            parts.append(self._epoch_rows()[self.epoch_step : self.epoch_step + most])
            most -= len(parts[-1])
            finished, self.epoch_step = divmod(
                self.epoch_step + len(parts[-1]), self.steps_per_epoch
            )
            self.epoch += finished
        return Steps(self.examples, np.concatenate(parts), first)

    def parts(self) -> Iterable[Examples]:
        return [self.examples]

    def fingerprint(self) -> str:
        return self.examples.fingerprint()

    def _epoch_rows(self) -> Int[np.ndarray, "steps batches batch_size"]:
        if self._order is None or self._order[0] != self.epoch:
            order = row_order(self.examples.rows, self._seed, self.epoch)
            self._order = self.epoch, into_steps(order, self._step_shape)
        return self._order[1]


def row_order(rows: int, seed: int | None, epoch: int) -> Int[np.ndarray, " rows"]:
    """Without a seed, the rows stay as they are."""
    order = np.arange(rows)
    if seed is not None:
        np.random.default_rng([seed, epoch]).shuffle(order)
    return order


def step_shape(recipe: Recipe, rows: int) -> tuple[int, int]:
    """The batches in a step and the rows in a batch, no larger than `rows` can fill."""
    batch_size = min(recipe.batch_size or rows, rows)
    return min(recipe.accumulate, -(-rows // batch_size)), batch_size


def into_steps(
    order: Int[np.ndarray, " rows"], shape: tuple[int, int]
) -> Int[np.ndarray, "steps batches batch_size"]:
    padding = -len(order) % (shape[0] * shape[1])
    return np.concatenate([order, np.full(padding, -1)]).reshape(-1, *shape)
