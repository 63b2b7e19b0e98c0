"""Figures. Each function draws on `ax`, or on a new figure without one, and returns the axes."""

from jax_impl.plots.functions import activation, gradient_sizes, overlay, schedules
from jax_impl.plots.predictions import attention, boundary, images
from jax_impl.plots.training import curves, gap, race

__all__ = [
    "activation",
    "attention",
    "boundary",
    "curves",
    "gap",
    "gradient_sizes",
    "images",
    "overlay",
    "race",
    "schedules",
]
