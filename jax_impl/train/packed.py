"""Running a model on packed texts, with dropout off."""

import functools
import itertools
import os
from collections.abc import Iterator
from typing import Any, Self

import jax
import numpy as np
from flax import nnx

from jax_impl.gradients import forward
from jax_impl.losses import Output
from jax_impl.packing import Layout, Packed, Shape, Texts, Wanted, can_pack, first_tokens
from jax_impl.threads import map_ahead
from jax_impl.train.placement import Placement
from spec.arrays import Inputs, Rows
from spec.training.prediction import in_batches

# On a CPU, enough for the products to run at full speed, and few enough to stay in the cache.
_SLOTS_ON_A_CPU = 768
_SLOTS_ON_AN_ACCELERATOR = 8192
_TOKENS_A_BATCH = 2**17
# One call leaves cores idle between its operations, and another call fills those gaps.
_THREADS = min(max(2, (os.cpu_count() or 1) // 2), 8)


class PackedModel:
    """A model that can be packed, taken apart once for many calls."""

    def __init__(self, structure: Any, leaves: list[Any], placement: Placement) -> None:
        self._structure, self._leaves = structure, placement.put(leaves)
        self._placement = placement

    @classmethod
    def of(cls, model: nnx.Module, placement: Placement) -> Self | None:
        """None for a model that needs its rows whole."""
        if not hasattr(model, "packed"):
            return None
        leaves, structure = jax.tree.flatten(model)
        return cls(structure, leaves, placement) if can_pack(structure) else None

    def outputs(
        self, inputs: Inputs, wanted: Wanted | None, batch_size: int | None, progress: bool
    ) -> Rows:
        """An output for each text, or for each `wanted` token with zeros for the others."""
        marks = first_tokens(inputs) if wanted is None else wanted
        most = max(1, _TOKENS_A_BATCH // marks.shape[1]) if batch_size is None else batch_size
        shrinks = batch_size is not None or inputs.rows <= most

        def run(batch: Inputs) -> Rows:
            [own], values = batch.args, None
            asked = own if own.any() else first_tokens(batch)  # one output, to show the shape
            for text, found in self.each_text(batch, asked, shrinks=shrinks):
                if values is None:
                    tokens = 1 if wanted is None else own.shape[1]
                    values = np.zeros((len(own), tokens, found.shape[1]), found.dtype)
                values[text, asked[text].nonzero()[0]] = found
            assert values is not None
            return values[:, 0] if wanted is None else values

        return in_batches(run, inputs._replace(args=(marks,)), most, progress)

    def each_text(
        self, inputs: Inputs, wanted: Wanted, *, shrinks: bool
    ) -> Iterator[tuple[int, Rows]]:
        """Each text's number and its `wanted` outputs. If it `shrinks`, few texts run faster."""
        texts, placement = Texts(inputs, wanted), self._placement
        slots = _SLOTS_ON_A_CPU if jax.default_backend() == "cpu" else _SLOTS_ON_AN_ACCELERATOR
        plan = texts.for_prediction(slots * placement.devices, shrinks=shrinks)

        def run(part: tuple[Shape, Layout]) -> Iterator[tuple[int, Rows]]:
            packed, members, where = texts.pack(*part)
            packed = placement.put(packed, rows_axis=0)
            values = placement.local(_evaluate(placement, self._structure, self._leaves, packed))
            found = np.split(np.asarray(values)[where], texts.picks[members].cumsum()[:-1])
            return zip(members.tolist(), found, strict=True)

        # A mesh's devices must all take their calls in one order.
        threads = _THREADS if placement.mesh is None else 1
        return itertools.chain.from_iterable(map_ahead(run, plan, threads))


@functools.partial(jax.jit, static_argnums=(0, 1))
def _evaluate(placement: Placement, structure: Any, leaves: list[Any], packed: Packed) -> Output:
    model: nnx.Module = jax.tree.unflatten(structure, leaves)
    model.eval()
    return placement.constrain(forward(model, placement.constrain(packed, 0)), None)
