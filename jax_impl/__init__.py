"""Flax NNX models and Optax optimizers that take PyTorch's training steps."""

import importlib
from types import ModuleType

from jax_impl import activations, layers
from jax_impl.gradients import accumulate_gradients
from jax_impl.losses import build_loss
from jax_impl.models import build_model
from jax_impl.optim import build_optimizer, loss_scale
from jax_impl.optimizer_tracing import trace_optimizer
from jax_impl.pretrained import from_pretrained, save_pretrained
from jax_impl.schedules import build_schedule
from jax_impl.state import restore, snapshot
from jax_impl.tracing import trace
from jax_impl.train import fit, predict
from jax_impl.train.sweep import sweep

__all__ = [
    "accumulate_gradients",
    "activations",
    "build_loss",
    "build_model",
    "build_optimizer",
    "build_schedule",
    "fit",
    "from_pretrained",
    "layers",
    "loss_scale",
    "predict",
    "restore",
    "save_pretrained",
    "snapshot",
    "sweep",
    "trace",
    "trace_optimizer",
]


def __getattr__(name: str) -> ModuleType:
    """Loads the modules that need `datasets`, tokenizers, pandas or matplotlib on first use."""
    if name not in ("data", "plots", "tabular", "text"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.{name}")
