"""Laying padded texts end to end in a few fixed shapes, so that padding costs nothing.

A model takes part if its inputs are tokens with an `attention_mask`, and it has a `packed` method.
Each token keeps its position and sees only its own text, so the results do not change.
"""

import bisect
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from flax import nnx
from jaxtyping import Bool, Float, Int

from spec.arrays import Inputs

Wanted = Bool[np.ndarray, "texts tokens"]
"""The tokens whose outputs are read."""

Layout = list[list[int]]
"""The texts in each row."""

_Queue = list[tuple[int, int]]

# Attention costs the square of the width, but narrower rows fill badly and mean more shapes.
_LEAST_WIDTH = 64
# Enough for the products to run at full speed, and few enough to stay in a CPU's cache.
_SLOTS_A_CALL = 1024
_GOOD_FILL = 0.85


class Shape(NamedTuple):
    """Without a number of `picks`, the output has a row for every slot."""

    rows: int
    width: int
    picks: int | None


class Packed(NamedTuple):
    """Rows of several texts. `picks` are the slots whose outputs are wanted.

    `queries` numbers each slot's text, and so does `keys` unless the token is masked.
    """

    picks: Int[Any, " picks"] | None
    queries: Int[Any, "rows width"]
    keys: Int[Any, "rows width"]
    tokens: dict[str, Int[Any, "rows width"]]

    def through(self, model: Any) -> Float[Any, "picks outputs"]:
        mask = self.queries[:, :, None] == self.keys[:, None, :]
        return model.packed(self.picks, attention_mask=mask, **self.tokens)


def can_pack(model: nnx.Module) -> bool:
    """A layer of the caller's own might mix the tokens of a row, so it rules packing out."""
    return hasattr(model, "packed") and all(
        type(module).__module__.startswith(("jax_impl.", "flax.nnx.helpers"))
        for _, module in nnx.iter_modules(model)
    )


class Texts:
    """Padded texts, of which the real tokens and the wanted ones are needed."""

    def __init__(self, inputs: Inputs, wanted: Wanted) -> None:
        self._tokens = dict(inputs.kwargs)
        self._real = self._tokens.pop("attention_mask")
        self._wanted = wanted
        self._needed = (self._real | wanted) & wanted.any(1, keepdims=True)
        self._lengths = self._needed.sum(1)
        self.picks = wanted.sum(1)

    def in_calls(self, devices: int, *, more: bool) -> Iterator[tuple[Layout, Shape]]:
        """All the texts, in any order. Unless `more` are to come, a few get a smaller shape."""
        queue, slots = self._queue(), _SLOTS_A_CALL * devices
        sparse = 2 * self.picks.sum() <= self._lengths.sum()
        total = int(self._lengths.sum())
        if not more and total < slots:
            slots = _rounded_up(max(total, 16), per_doubling=1)
        while queue:
            options = []
            for width in _widths(queue[-1][0], min(_LEAST_WIDTH, slots)):
                rows, rest = max(1, round(slots / width / devices)) * devices, queue.copy()
                layout = _take_rows(rest, width, rows)
                options.append((self._fill(layout, width), layout, rows, width, rest))
                if options[-1][0] >= _GOOD_FILL or not rest:
                    break
            _, layout, rows, width, queue = options[-1] if not rest else max(options)
            picks = sum(self.picks[row].sum() for row in layout)
            few = rows * width // 4
            yield layout, Shape(rows, width, few if sparse and picks <= few else None)

    def in_one_call(self) -> tuple[Layout, int]:
        """All the texts, and the width of their rows."""
        queue, options = self._queue(), []
        for width in _widths(queue[-1][0] if queue else 1, _LEAST_WIDTH):
            layout = _take_rows(queue.copy(), width, len(queue))
            options.append((self._fill(layout, width), layout, width))
            if options[-1][0] >= _GOOD_FILL:
                break
        return max(options)[1:]

    def pack(self, layout: Layout, shape: Shape) -> tuple[Packed, Int[np.ndarray, " wanted"]]:
        """The arrays, and the row of the output for each wanted token, the lowest text first."""
        starts = {}
        for row, members in enumerate(layout):
            slot = row * shape.width
            for text in members:
                starts[text] = slot
                slot += self._lengths[text]
        texts = np.array(sorted(starts), int)
        needed = self._needed[texts]
        owners, positions = needed.nonzero()
        slots = np.array([starts[text] for text in texts], int)[owners]
        slots += needed.cumsum(1)[needed] - 1

        def spread(values: np.ndarray, empty: int = 0) -> Int[np.ndarray, "rows width"]:
            filled = np.full(shape.rows * shape.width, empty, np.int32)
            filled[slots] = values
            return filled.reshape(shape.rows, shape.width)

        tokens = {name: spread(array[texts][needed]) for name, array in self._tokens.items()}
        tokens["position_ids"] = spread(positions)
        keys = spread(np.where(self._real[texts][needed], owners, -1), empty=-1)
        packed = Packed(None, spread(owners, empty=-2), keys, tokens)
        picked = slots[self._wanted[texts][needed]]
        if shape.picks is None:
            return packed, picked
        picks = np.pad(picked, (0, shape.picks - len(picked))).astype(np.int32)
        return packed._replace(picks=picks), np.arange(len(picked))

    def _queue(self) -> _Queue:
        """`(length, text)` for each text with a wanted token, the longest last."""
        texts = np.flatnonzero(self._lengths)
        return sorted(zip(self._lengths[texts].tolist(), texts.tolist(), strict=True))

    def _fill(self, layout: Layout, width: int) -> float:
        """The share of the slots in use. The last row is left out, being short at any width."""
        full = layout[:-1] or layout
        return sum(self._lengths[row].sum() for row in full) / (len(full) * width) if full else 1


def first_tokens(inputs: Inputs) -> Wanted:
    """The token that a model with one output a row reads, even if it is padding."""
    wanted = np.zeros_like(inputs.kwargs["attention_mask"])
    wanted[:, 0] = True
    return wanted


def _take_rows(queue: _Queue, width: int, rows: int) -> Layout:
    """Moves texts into up to `rows` rows, always taking the longest that fits."""
    layout: Layout = []
    while queue and len(layout) < rows:
        layout.append([])
        free = width
        while fitting := bisect.bisect(queue, (free + 1,)):
            length, text = queue.pop(fitting - 1)
            layout[-1].append(text)
            free -= length
    return layout


def _widths(longest: int, least: int) -> list[int]:
    """Widths to try in turn. The last is for texts of much the same length, one to a row."""
    width = _rounded_up(max(longest, least), per_doubling=1)
    return [width, 2 * width, _rounded_up(longest, per_doubling=8)]


def _rounded_up(count: int, per_doubling: int) -> int:
    """The next of a series of sizes that has `per_doubling` even steps between powers of two."""
    step = max(1, 2 ** (count.bit_length() - 1) // per_doubling)
    return math.ceil(count / step) * step
