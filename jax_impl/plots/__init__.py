"""Figures. Each function draws on `ax`, or on a new figure without one, and returns the axes."""

from jax_impl.plots.training import curves, gap

__all__ = ["curves", "gap"]
