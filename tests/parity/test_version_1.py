"""Traces of format version 1, which every later release must open. Never write them anew."""

from pathlib import Path

import numpy as np
import torch
from torch import nn

import spec
import torch_ref
from spec.parity.comparison import load

FOLDER = Path(__file__).parent / "version_1"
X = (np.arange(15).reshape(5, 3) * 5 % 17 - 8) / 8
OPTIMIZER = spec.AdamW(lr=0.1)


def model(eps=1e-5):
    layers = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4, eps), nn.Tanh(), nn.Linear(4, 2))
    for weight in layers.parameters():
        weight.data = torch.arange(1.0, weight.numel() + 1).sin().reshape(weight.shape)
    return layers


def test_the_stored_trace_judges_a_new_one():
    stored = load(FOLDER / "model.trace")
    report = spec.compare(stored, torch_ref.trace(model(), X))
    report.assert_ok()
    assert "10 values and 16 gradients" in report.summary
    wrong = spec.compare(stored, torch_ref.trace(model(eps=1e-2), X))
    assert (wrong.first_divergence, wrong.cause) == ("1", spec.Cause.EPS)


def test_the_stored_optimizer_trace_judges_a_new_one():
    stored = load(FOLDER / "optimizer.trace")
    spec.compare(stored, torch_ref.trace_optimizer(OPTIMIZER, steps=3)).assert_ok()
    assert spec.compare(stored, torch_ref.trace_optimizer(spec.Adam(lr=0.1), steps=3)).step == 1
