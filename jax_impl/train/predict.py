"""Running a model on any number of rows, in a few compiled shapes."""

import functools
import operator
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.sharding import Mesh

from jax_impl.gradients import forward
from jax_impl.losses import Output
from jax_impl.packing import Wanted
from jax_impl.precision import check_integers, require_dtype
from jax_impl.train.packed import PackedModel
from jax_impl.train.placement import Placement
from jax_impl.transfer import aligned_empty
from spec.arrays import Inputs, Rows
from spec.initializers import Shape
from spec.models.base import config_of, read_inputs
from spec.training.prediction import BATCH_SIZE, in_batches, without_padding

_TEXTS_UNPACKED = 32


def predict(
    model: nnx.Module,
    inputs: Any,
    *,
    batch_size: int | None = None,
    progress: bool = True,
    mesh: Mesh | None = None,
) -> Rows:
    """The model's output for each row, with dropout off. For a head, that is its logits.

    If the model has an output for each token, those for padding are zero.

    Args:
        model: One from `build_model`, or any `nnx.Module`. It is left as it was.
        inputs: An array, or a tuple or dict of arrays.
        batch_size: The most rows to run at once.
        progress: Whether work of over two seconds shows a progress bar.
        mesh: Devices to split each batch over.
    """
    config = config_of(model)
    arrays = read_inputs(inputs, config, weight_dtype(model))
    for name, array in arrays.named().items():
        check_integers(name, array)
    wanted = arrays.kwargs["attention_mask"] if config and config.per_token else None
    values = outputs(model, arrays, Placement.over(mesh), batch_size, progress, wanted)
    return without_padding(values, config, arrays)


def outputs(
    model: nnx.Module,
    inputs: Inputs,
    placement: Placement,
    batch_size: int | None = None,
    progress: bool = False,
    wanted: Wanted | None = None,
) -> Rows:
    """`predict` on inputs that are already checked. Tokens not `wanted` may get no output."""
    config = config_of(model)
    needs_padding = config is None or (config.per_token and wanted is None)
    if inputs.rows and not needs_padding and (packed := PackedModel.of(model, placement)):
        return packed.outputs(inputs, wanted, batch_size, progress)
    model = placement.put(model)

    def run(batch: Inputs) -> Rows:
        rows = batch.rows
        size = _bucket(rows, inputs.rows, batch_size)
        padded = placement.put(batch.map(lambda array: _padded(array, size)), rows_axis=0)
        return np.array(np.asarray(placement.local(_evaluate(placement, model, padded)))[:rows])

    return in_batches(run, inputs, batch_size, progress)


def at_tokens(
    model: nnx.Module, inputs: Any, wanted: Wanted, *, shrinks: bool = True
) -> Iterator[tuple[int, Rows]]:
    """Each text's number and the outputs at its `wanted` tokens, in any order of the texts."""
    arrays = read_inputs(inputs, config_of(model), np.dtype(np.float32))
    if packed := PackedModel.of(model, Placement(None)):
        yield from packed.each_text(arrays, wanted, shrinks=shrinks)
        return
    for start in range(0, arrays.rows, _TEXTS_UNPACKED):
        batch = arrays.map(operator.itemgetter(slice(start, start + _TEXTS_UNPACKED)))
        for text, values in enumerate(outputs(model, batch, Placement(None)), start):
            yield text, values[wanted[text]]


def row_shape(model: nnx.Module, inputs: Inputs) -> Shape:
    """The shape of one row of the output."""
    return _evaluate.eval_shape(Placement(None), model, inputs.probe()).shape[1:]


def weight_dtype(model: nnx.Module) -> np.dtype:
    """The type of the model's weights."""
    if not isinstance(model, nnx.Module):
        raise TypeError(f"model must be an nnx.Module, not {type(model).__name__}; see build_model")
    dtypes = {leaf.dtype for leaf in jax.tree.leaves(model) if isinstance(leaf, jax.Array)}
    floats = [dtype for dtype in dtypes if jnp.issubdtype(dtype, jnp.floating)]
    dtype = max(floats, key=lambda dtype: dtype.itemsize, default=np.dtype(np.float32))
    require_dtype(dtype)
    return dtype


# Plain `jit` is cheaper to call than `nnx.jit`, and drops changes to the model, as it should here.
@functools.partial(jax.jit, static_argnums=0)
def _evaluate(placement: Placement, model: nnx.Module, inputs: Inputs) -> Output:
    model.eval()
    return placement.constrain(forward(model, placement.constrain(inputs, 0)), None)


def _bucket(rows: int, total: int, batch_size: int | None) -> int:
    """The shape to run `rows` in: that of the batches before it, or else a power of two."""
    most = batch_size or BATCH_SIZE
    return most if total >= most else min(most, 1 << (rows - 1).bit_length())


def _padded(array: Rows, size: int) -> Rows:
    padded = aligned_empty((size, *array.shape[1:]), jax.dtypes.canonicalize_dtype(array.dtype))
    padded[: len(array)] = array
    padded[len(array) :] = array[0]
    return padded
