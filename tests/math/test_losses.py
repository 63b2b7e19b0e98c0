import jax
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import jax_impl
import spec
import torch_ref
from spec.losses import ClassLoss
from tests.strategies.training import LOSSES, losses_with_targets
from tests.strategies.values import arrays
from tests.support.steps import check_loss

Z = np.float32([[1, 2, 3], [1, 0, 0]])


def check_undefined_mean(loss, output, target):
    """With every label ignored, PyTorch gives a NaN loss and gradients of zero."""
    given = torch.tensor(output, requires_grad=True)
    expected = torch_ref.build_loss(loss)(given, torch.tensor(target))
    value, gradient = jax.value_and_grad(jax_impl.build_loss(loss))(output, target)
    assert expected.isnan()
    assert np.isnan(value)
    assert (gradient == 0).all()
    expected.backward()
    assert (given.grad == 0).all()


@pytest.mark.parametrize("kind", LOSSES, ids=lambda kind: kind.__name__)
@given(data=st.data())
def test_values_and_gradients_match_pytorch(kind, data):
    output = data.draw(st.sampled_from([(4, 3), (1, 1), (2, 3, 2), (5,), (2, 120)]).flatmap(arrays))
    loss, target = data.draw(losses_with_targets(kind, output.shape))
    if (
        isinstance(loss, ClassLoss)
        and loss.reduction == "mean"
        and (target == loss.ignore_index).all()
    ):
        check_undefined_mean(loss, output, target)
    else:
        check_loss(loss, output, target)


TRAPS = {
    "the slope of BCE at 0": (spec.BCEWithLogits(), [0], [1.0]),
    "ignore_index": (spec.CrossEntropy(), Z, [0, -100]),
    "ignore_index does not wrap": (
        spec.CrossEntropy(),
        np.arange(240).reshape(2, 120) % 7,
        [0, -100],
    ),
    "weights divide by their sum": (spec.CrossEntropy(weight=(1, 2, 5)), Z, [0, 2]),
    "weights with smoothing": (spec.CrossEntropy(weight=(1, 2, 5), label_smoothing=0.1), Z, [0, 2]),
    "the class axis is 1": (spec.CrossEntropy(), [[[1, 2], [0, 5]]], [[0, 1]]),
    "NLL does not normalize": (spec.NLL(), Z, [0, 2]),
    "MSE is not halved": (spec.MSE(), [1, 3], [0.0, 0.0]),
    "pos_weight scales the positive term": (spec.BCEWithLogits(pos_weight=3), [0], [0.5]),
    "the slope of hinge at its kink": (spec.Hinge(), [1, -1], [1, -1]),
    "a masked class": (spec.CrossEntropy(), [[1, -np.inf, 3]], [0]),
}


@pytest.mark.parametrize("trap", TRAPS)
def test_known_traps(trap):
    loss, output, target = TRAPS[trap]
    check_loss(loss, np.float32(output), np.array(target))


def test_with_every_label_ignored_the_gradients_are_zero():
    check_undefined_mean(spec.CrossEntropy(), Z, np.array([-100, -100]))


@pytest.mark.parametrize("label", [-1, 3, 2**32 + 1])
def test_a_label_out_of_range_is_refused(label):
    target = np.array([0, label])
    with pytest.raises(IndexError):
        torch_ref.build_loss(spec.CrossEntropy())(torch.tensor(Z), torch.tensor(target))
    with pytest.raises(ValueError, match=f"holds {label} at row 1, but labels run from 0 to 2"):
        jax_impl.build_loss(spec.CrossEntropy())(Z, target)


@pytest.mark.parametrize("label", [-1, 3])
def test_under_jit_a_label_out_of_range_poisons_the_loss_and_its_gradient(label):
    value, gradient = jax.jit(jax.value_and_grad(jax_impl.build_loss(spec.NLL())))(
        Z, np.array([0, label])
    )
    assert np.isnan(value)
    assert np.isnan(gradient[1]).all()


@pytest.mark.parametrize("loss", [spec.MSE(), spec.Hinge(), spec.BCEWithLogits()], ids=str)
def test_shapes_that_would_broadcast_are_refused(loss):
    for side, ones in ((jax_impl, np.ones), (torch_ref, torch.ones)):
        with pytest.raises(ValueError, match=r"shape \(2,\).*\(2, 1\)"):
            side.build_loss(loss)(ones((2, 1)), ones(2))


def test_lists_are_read_as_arrays():
    loss = jax_impl.build_loss(spec.CrossEntropy())
    assert loss(Z.tolist(), [0, 2]) == loss(Z, np.array([0, 2]))
