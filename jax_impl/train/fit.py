"""The call that trains a model."""

from typing import Any

import optax
from flax import nnx
from jax.sharding import Mesh

import spec
from jax_impl.losses import LossFunction
from jax_impl.train.engine import JaxEngine
from spec.storage import PathLike
from spec.training.loop import Callback, Loop


def fit(
    model: nnx.Module,
    recipe: spec.Recipe,
    train: Any,
    valid: Any = None,
    checkpoint: PathLike | None = None,
    *,
    loss: LossFunction | None = None,
    optimizer: optax.GradientTransformation | nnx.Optimizer | None = None,
    callback: Callback | None = None,
    progress: bool = True,
    mesh: Mesh | None = None,
) -> spec.History:
    """Trains the model in place, with the steps that PyTorch would take.

    Ctrl-C leaves the model at a whole step. The model's own mode is left as it was.

    Args:
        model: One from `build_model`, or any `nnx.Module`.
        recipe: The loss, the optimizer, the batches and the rest.
        train: `(inputs, targets)`, where `inputs` is an array, or a tuple or dict of arrays.
        valid: The same, scored after every `recipe.validate_every` epochs.
        checkpoint: A file to save to on the way, and to resume from if it exists.
        loss: Your own `loss(output, target)`, a mean over rows, in place of the recipe's.
        optimizer: Your own, in place of the recipe's. An `nnx.Optimizer` goes on from its state.
        callback: Gets the history at each validation point, and may return True to stop.
        progress: Whether a run of over two seconds shows a progress bar.
        mesh: Devices to split each batch over.

    Raises:
        ValueError: Before any training, for data that does not fit the model or the loss.
        spec.NonFiniteLossError: If training blows up. The model keeps its last good weights.
    """
    engine = JaxEngine(model, recipe, loss, optimizer, mesh)
    return Loop(engine, train, valid, checkpoint).run(callback, progress)
