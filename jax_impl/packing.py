"""Laying padded texts end to end in a few fixed shapes, so that padding costs nothing.

A model takes part if its inputs are tokens with an `attention_mask`, and it has a `packed` method.
Each token keeps its position and sees only its own text, so the results do not change.
"""

import bisect
import functools
import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from flax import nnx
from jaxtyping import Bool, Float, Int

from jax_impl.layers import Dropout, Embedding, LayerNorm, Linear
from spec.arrays import Inputs

Wanted = Bool[np.ndarray, "texts tokens"]
"""The tokens whose outputs are read."""

Layout = list[list[int]]
"""The texts in each row of one part."""

_Queue = list[tuple[int, int]]

# Attention costs the square of the width, but narrower rows fill badly and mean more shapes.
_LEAST_WIDTH = 32
_LEAST_WIDTH_IN_TRAINING = 128
_GOOD_FILL = 0.85
# Among more, the empty end of the last part is not worth compiling another shape for.
_FEW_PARTS = 6
# What a slot costs in a row twice as wide, as measured on a CPU.
_WIDE_COST = 1.07
_SLOTS_UNPACKED = 1024
_TOKEN_BY_TOKEN = (Dropout, Embedding, LayerNorm, Linear, nnx.List)
_BERTS_OWN = ("jax_impl.models.bert", "jax_impl.models.attention")


class Shape(NamedTuple):
    """With `picks`, only that many slots of each row have an output."""

    rows: int
    width: int
    picks: int | None

    @property
    def outputs(self) -> int:
        return self.rows * (self.picks or self.width)


class Packed(NamedTuple):
    """Rows of several texts. `picks` are the slots whose outputs are wanted.

    `queries` numbers each slot's text, and so does `keys` unless the token is masked.
    """

    picks: Int[Any, "rows picks"] | None
    queries: Int[Any, "rows width"]
    keys: Int[Any, "rows width"]
    tokens: dict[str, Int[Any, "rows width"]]

    def through(self, model: Any) -> Float[Any, "outputs features"]:
        mask = self.queries[:, :, None] == self.keys[:, None, :]
        output = model.packed(self.picks, attention_mask=mask, **self.tokens)
        return output.reshape(-1, output.shape[-1])


@functools.lru_cache(maxsize=16)
def can_pack(structure: jax.tree_util.PyTreeDef) -> bool:
    """Whether a model of this pytree structure takes part.

    A layer that the caller put in might mix the tokens of a row, so it rules packing out.
    """
    model = jax.tree.unflatten(structure, [0] * structure.num_leaves)
    return hasattr(model, "packed") and all(
        type(module) in _TOKEN_BY_TOKEN or type(module).__module__.startswith(_BERTS_OWN)
        for _, module in nnx.iter_modules(model)
    )


def first_tokens(inputs: Inputs) -> Wanted:
    """The token that a model with one output a row reads, even if it is padding."""
    wanted = np.zeros_like(inputs.kwargs["attention_mask"])
    wanted[:, 0] = True
    return wanted


class Texts:
    """Padded texts, of which the real tokens and the wanted ones are needed."""

    def __init__(self, inputs: Inputs, wanted: Wanted) -> None:
        self._tokens = dict(inputs.kwargs)
        self._real = self._tokens.pop("attention_mask")
        self._wanted = wanted
        self.picks = wanted.sum(1)
        self._needed = (self._real | wanted) & (self.picks > 0)[:, None]
        self._lengths = self._needed.sum(1)
        self._stride = _stride(self._lengths, self.picks)
        # A text takes `stride` slots for each pick, so that no row runs out of picks.
        self._sizes = np.maximum(self._lengths, self._stride * self.picks)

    def for_prediction(self, slots: int, *, shrinks: bool) -> Iterator[tuple[Shape, Layout]]:
        """All the texts, in parts of about `slots`. The last of a few `shrinks`, if allowed."""
        queue = self._queue()
        shrinks = shrinks and self._sizes.sum() < _FEW_PARTS * slots
        while queue:
            if shrinks:
                left = sum(size for size, _ in queue)
                slots = min(slots, _rounded_up(max(left, 16), per_doubling=1))
            longest, options = queue[-1][0], []
            least = _rounded_up(max(longest, min(_LEAST_WIDTH, slots)), per_doubling=1)
            # The last width suits long texts of much the same length, one to a row.
            own = _rounded_up(longest, per_doubling=8) if least > _LEAST_WIDTH else 4 * least
            for width in (least, 2 * least, own):
                shape, rest = self._shape(max(1, round(slots / width)), width), queue.copy()
                layout = _take_rows(rest, width, shape.rows)
                fill = self._sizes[_members(layout)].sum() / (shape.rows * width)
                options.append((fill, shape, layout, rest))
                if fill >= _GOOD_FILL or not rest:
                    break
            _, shape, layout, queue = max(options, key=lambda option: option[0])
            yield shape, layout

    def for_training(self, batch_size: int) -> dict[Shape, list[Layout]]:
        """All the texts, in any number of parts of one or two shapes.

        Two sizes of part add up to nearly any number of tokens, so one program serves every step
        whose longest text is under the same power of two.
        """
        queue = self._queue()
        longest, rows = queue[-1][0], max(2, batch_size // 16)
        width = _rounded_up(max(longest, _LEAST_WIDTH_IN_TRAINING), per_doubling=1)
        wide, narrow = self._shape(rows, width), self._shape(rows * 5 // 2, width // 2)
        plan = min(itertools.islice(_splits(queue, wide, narrow), 5), key=_cost)
        width = _rounded_up(longest, per_doubling=8)
        if not _SLOTS_UNPACKED <= len(queue) * width <= _cost(plan):
            return plan
        parts = math.ceil(batch_size * width / _SLOTS_UNPACKED)
        shape = self._shape(math.ceil(batch_size / parts), width)
        return {shape: _in_parts(queue, shape)}

    def pack(
        self, shape: Shape, layout: Layout
    ) -> tuple[Packed, Int[np.ndarray, " texts"], Int[np.ndarray, " wanted"]]:
        """The arrays, the texts in them, and the output's row for each wanted token of those."""
        texts = np.array(_members(layout), int)
        needed = self._needed[texts]
        owners, positions = needed.nonzero()
        rows = np.repeat(np.arange(len(layout)), [len(row) for row in layout])[owners]
        columns = _ranks(rows)

        def spread(values: np.ndarray, empty: int = 0) -> Int[np.ndarray, "rows width"]:
            filled = np.full((shape.rows, shape.width), empty, np.int32)
            filled[rows, columns] = values
            return filled

        tokens = {name: spread(array[texts][needed]) for name, array in self._tokens.items()}
        tokens["position_ids"] = spread(positions)
        keys = spread(np.where(self._real[texts][needed], owners, -1), empty=-1)
        packed = Packed(None, spread(owners, empty=-2), keys, tokens)
        wanted = self._wanted[texts][needed]
        rows, columns = rows[wanted], columns[wanted]
        if shape.picks is None:
            return packed, texts, rows * shape.width + columns
        picks = np.zeros((shape.rows, shape.picks), np.int32)
        picks[rows, _ranks(rows)] = columns
        return packed._replace(picks=picks), texts, rows * shape.picks + _ranks(rows)

    def _shape(self, rows: int, width: int) -> Shape:
        return Shape(rows, width, None if self._stride == 1 else width // self._stride)

    def _queue(self) -> _Queue:
        """`(size, text)` for each text with a wanted token, the largest last."""
        texts = np.flatnonzero(self._sizes)
        return sorted(zip(self._sizes[texts].tolist(), texts.tolist(), strict=True))


def _stride(lengths: Int[np.ndarray, " texts"], picks: Int[np.ndarray, " texts"]) -> int:
    """The slots to each output: a text has one, or some of its words are masked, or all count."""
    if picks.max(initial=0) <= 1:
        return 8
    return 3 if 4 * picks.sum() <= lengths.sum() and 3 * picks.max() <= lengths.max() else 1


def _splits(queue: _Queue, wide: Shape, narrow: Shape) -> Iterator[dict[Shape, list[Layout]]]:
    """Each way to share the texts out, from the fewest wide parts to the most."""
    queue, parts = queue.copy(), list[Layout]()
    while queue:
        if queue[-1][0] <= narrow.width:
            yield {wide: parts.copy(), narrow: _in_parts(queue, narrow)}
        parts.append(_take_rows(queue, wide.width, wide.rows))
    yield {wide: parts, narrow: []}


def _cost(plan: dict[Shape, list[Layout]]) -> float:
    wide, narrow = (len(parts) * shape.rows * shape.width for shape, parts in plan.items())
    return _WIDE_COST * wide + narrow


def _in_parts(queue: _Queue, shape: Shape) -> list[Layout]:
    rows = _take_rows(queue.copy(), shape.width, len(queue))
    return [rows[start : start + shape.rows] for start in range(0, len(rows), shape.rows)]


def _take_rows(queue: _Queue, width: int, rows: int) -> Layout:
    """Moves texts into up to `rows` rows, always taking the largest that fits."""
    layout: Layout = []
    while queue and len(layout) < rows:
        layout.append([])
        free = width
        while fitting := bisect.bisect(queue, (free + 1,)):
            size, text = queue.pop(fitting - 1)
            layout[-1].append(text)
            free -= size
    return layout


def _members(layout: Layout) -> list[int]:
    return list(itertools.chain.from_iterable(layout))


def _ranks(rising: Int[np.ndarray, " n"]) -> Int[np.ndarray, " n"]:
    """How many equal values come before each."""
    return np.arange(len(rising)) - np.searchsorted(rising, rising)


def _rounded_up(count: int, per_doubling: int) -> int:
    """The next of a series of sizes that has `per_doubling` even steps between powers of two."""
    step = max(1, 2 ** (count.bit_length() - 1) // per_doubling)
    return math.ceil(count / step) * step
