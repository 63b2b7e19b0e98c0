"""Whether a checkpoint file belongs to the run that wants to resume from it."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from spec.checkpoint import Checkpoint, Run
from spec.messages import bullets
from spec.models.base import Model


def load_to_resume(path: Path, model: Model | None, run: Run, dtype: np.dtype) -> Checkpoint:
    """Loads the checkpoint of this same run. Only the number of epochs may have grown."""
    checkpoint = Checkpoint.load(path)
    if differences := list(_differences(checkpoint, model, run, dtype)):
        heading = f"{path} belongs to another run and is left as it is; pick another path"
        raise ValueError(bullets(heading, differences))
    return checkpoint


def _differences(
    checkpoint: Checkpoint, model: Model | None, run: Run, dtype: np.dtype
) -> Iterator[str]:
    saved = checkpoint.run
    if saved is None or checkpoint.history is None:
        yield "it is a snapshot, not a run that fit saved; load it with restore"
        return
    if checkpoint.model != model:
        custom = "a custom module"
        yield f"its model is {checkpoint.model or custom}, not {model or custom}"
    for field, value in run.recipe:
        if field != "epochs" and (was := getattr(saved.recipe, field)) != value:
            yield f"its recipe has {field}={was}, not {value}"
    begun = checkpoint.history.epochs + bool(saved.epoch_step)
    if begun > run.recipe.epochs:
        yield f"it has reached epoch {begun}, past the recipe's {run.recipe.epochs} epochs"
    if saved.custom_loss != run.custom_loss:
        own = "the recipe's"
        yield f"its loss is {saved.custom_loss or own}, not {run.custom_loss or own}"
    # The data is digested in the model's type, so another type would also pass for other data.
    if checkpoint.history.losses.dtype != dtype:
        yield f"it was trained in {checkpoint.history.losses.dtype}, not {dtype}"
    elif saved.data != run.data:
        yield "it was trained or validated on other data"
