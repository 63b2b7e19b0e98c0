"""The few lines that every notebook would otherwise repeat."""

import matplotlib.pyplot as plt
import numpy as np
import torch

import jax_impl
import torch_ref
from spec.parity import tolerances


def agree(what, reference, candidate, tolerance=None):
    """Asserts that two arrays agree, by default within their type's tolerance, and says so."""
    reference, candidate = (
        np.asarray(side.detach() if torch.is_tensor(side) else side)
        for side in (reference, candidate)
    )
    tolerance = tolerance or tolerances.for_dtype(candidate.dtype)
    gap = tolerances.gap(reference, candidate)
    assert gap <= tolerance, f"{what}: {gap:.1e} apart, over {tolerance!r}"
    print(f"✓ {what}: {gap:.0e} apart (tolerance {tolerance.value:.0e})")


def fit_both(net, recipe, train, valid=None, dtype="float32"):
    """Trains the net in each framework. Gives the two models and two histories, PyTorch's first."""
    models, histories = [], []
    for side in (torch_ref, jax_impl):
        models.append(side.build_model(net, seed=0, dtype=dtype))
        histories.append(side.fit(models[-1], recipe, train, valid, progress=False))
    return tuple(models), tuple(histories)


def panels(columns, rows=1, height=3.6):
    """The axes of a figure as wide as the page."""
    return plt.subplots(rows, columns, figsize=(10, height * rows), layout="constrained")[1]
