"""Mistakes that leave one call's values and gradients as they should be."""

import numpy as np
import pytest
import torch
from flax import nnx
from torch import nn

import spec
import torch_ref
from spec import Cause
from tests.parity.ports import carried_over, compared, floats
from tests.parity.test_pairing import Returning

X = floats(18, 16)


def batch_norms(**settings):
    return carried_over(nn.BatchNorm1d(16), nnx.BatchNorm(16, rngs=nnx.Rngs(0), **settings))


def in_training(*models):
    for model in models:
        model.train()
    return compared(*models, X)


def test_a_wrong_momentum_fails_in_training_and_is_noted_in_evaluation():
    in_training(*batch_norms(momentum=0.9)).assert_ok()
    reference, port = batch_norms()
    report = in_training(reference, port)
    assert (report.ok, report.cause) == (False, Cause.STATISTICS)
    assert "Flax's momentum=0.9" in report.evidence
    port.eval()
    report = compared(reference.eval(), port, X)
    assert report.ok
    assert "Flax's momentum=0.9" in report.notes[0]


def test_running_statistics_count_though_training_does_not_read_them():
    reference, port = batch_norms(momentum=0.9)
    reference.running_var *= 2
    report = in_training(reference, port)
    assert (report.ok, report.cause) == (False, Cause.WEIGHTS)


def test_rows_of_an_embedding_that_the_batch_does_not_hold():
    reference, port = carried_over(nn.Embedding(16, 16), nnx.Embed(16, 16, rngs=nnx.Rngs(0)))
    reference.weight.data[-1] = 0
    report = compared(reference, port, np.arange(18).reshape(3, 6) % 15)
    assert (report.ok, report.cause) == (False, Cause.WEIGHTS)


def test_a_head_that_is_not_called():
    model = Returning(torch.tanh)
    model.head = nn.Linear(16, 16)
    expected = torch_ref.trace(model, X)
    model.head.weight.data = model.head.weight.T.contiguous()
    report = spec.compare(expected, torch_ref.trace(model, X))
    assert (report.first_divergence, report.cause) == ("head", Cause.TRANSPOSED)


@pytest.mark.parametrize("finish", [torch.tanh, torch.detach])
def test_a_weight_in_another_convention_is_no_mistake(finish):
    traces = []
    for offset in (0, 1):
        model = Returning(None)
        model.gain = nn.Parameter(torch.arange(16.0) - offset)
        model.function = lambda x, model=model, offset=offset: finish(x * (model.gain + offset))
        traces.append(torch_ref.trace(model, X / 16))
    spec.compare(*traces).assert_ok()


def test_another_dropout_rate_is_noted():
    port = nnx.Dropout(0.9, deterministic=True)
    report = compared(nn.Dropout(0.1).eval(), port, X)
    assert report.ok
    assert "rate is 0.1 and the candidate's 0.9" in report.notes[0]


@pytest.mark.parametrize("fill", [-1e9, torch.finfo(torch.float32).min, -torch.inf])
def test_the_fill_of_a_mask_hides_no_error(fill):
    def scores(shift):
        return torch_ref.trace(Returning(lambda x: (x + shift).masked_fill(x > 1, fill)), X)

    spec.compare(scores(0), scores(0)).assert_ok()
    assert not spec.compare(scores(0), scores(0.01)).ok
