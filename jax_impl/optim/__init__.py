"""PyTorch's optimizers, clipping and loss scaling, as plain Optax transformations."""

from jax_impl.optim.build import build_optimizer
from jax_impl.optim.scaling import loss_scale

__all__ = ["build_optimizer", "loss_scale"]
