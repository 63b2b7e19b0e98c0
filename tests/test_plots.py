import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pytest
import torch
from matplotlib.text import Text

import spec
import torch_ref
from jax_impl import activations, plots
from spec.parity.tolerances import Tolerance, gap
from tests.support.agreement import assert_agree

# Not a valid formula, so drawing it as one raises. A legend would drop it for its underscore.
NAME = r"_from $5^^ to \nothing$"
RNG = np.random.default_rng(0)
RUN = spec.History(RNG.gamma(2, size=12_000).astype(np.float32))
POINTS = RNG.normal(size=(9, 2))
WARMUP = spec.LinearWarmup(warmup_steps=3, total_steps=10)


def first_feature(rows):
    return rows[:, 0]


def named(x):
    return x * x


named.__name__ = NAME

FIGURES = {
    "activation": lambda **k: plots.activation(named, **k),
    "attention": lambda **k: plots.attention(np.eye(2), [NAME, "b"], **k),
    "boundary": lambda **k: plots.boundary(first_feature, POINTS, [NAME, "b", "c"] * 3, **k),
    "curves": lambda **k: plots.curves({NAME: RUN, "b": RUN}, **k),
    "gap": lambda **k: plots.gap(RUN, RUN, **k),
    "gradient_sizes": lambda **k: plots.gradient_sizes({NAME: [POINTS] * 2, "b": [POINTS]}, **k),
    "images": lambda **k: plots.images(np.ones((2, 4, 4, 3)), [NAME, "b"], ["b", "b"], **k),
    "overlay": lambda **k: plots.overlay([0, 1], {NAME: ([1, 2], [1, 2])}, **k),
    "race": lambda **k: plots.race({NAME: (RUN, RUN)}, **k),
    "schedules": lambda **k: plots.schedules({NAME: WARMUP}, 10, **k),
}


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", plots.__all__)
def test_a_figure_draws_on_the_given_axes_and_keeps_text_and_settings(name):
    settings = matplotlib.rcParams.copy()
    figure, ax = plt.subplots()
    assert FIGURES[name](ax=ax) is ax
    figure.canvas.draw()
    assert plt.get_fignums() == [figure.number]
    assert ax.has_data()
    assert ax.get_title() or name == "overlay"
    assert any(NAME in text.get_text() for text in figure.findobj(Text)) or name == "gap"
    assert matplotlib.rcParams.copy() == settings


@pytest.mark.parametrize("name", plots.__all__)
def test_without_axes_a_figure_leaves_the_current_ones_alone(name):
    _, current = plt.subplots()
    assert FIGURES[name]().has_data()
    assert not current.has_data()


def test_equal_runs_are_a_thin_line_over_a_wide_band_of_block_means():
    band, line = plots.curves({"PyTorch": RUN, "JAX": RUN}).lines
    assert band.get_linewidth() > 3 * line.get_linewidth()
    assert band.get_zorder() < line.get_zorder()
    means = RUN.losses.astype(np.float64).reshape(len(line.get_ydata()), -1).mean(1)
    assert_agree(means, line.get_ydata())


def test_the_gap_keeps_a_single_bad_step_and_shows_the_tolerance():
    other = RUN.losses.copy()
    other[7001] += 1
    gaps, limit = plots.gap(RUN, spec.History(other)).lines
    assert_agree(gap(RUN.losses, other), gaps.get_ydata().max())
    assert limit.get_ydata()[0] == Tolerance.FLOAT32


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_loss_that_is_not_finite_is_marked(bad):
    well, failed = spec.History(np.ones(3)), spec.History(np.array([1, bad, 1]))
    for ax in (plots.curves({"run": failed}), plots.gap(well, failed)):
        (cross,) = (line for line in ax.lines if line.get_marker() == "x")
        assert list(cross.get_xdata()) == [2]


def test_an_activation_is_drawn_with_its_slope():
    x = torch.linspace(-3, 3, 50, requires_grad=True)
    y = torch.nn.functional.gelu(x)
    y.sum().backward()
    value, slope, _ = plots.activation(activations.gelu, x=x.detach().numpy()).lines
    assert_agree(y, value.get_ydata(), Tolerance.FLOAT32)
    assert_agree(x.grad, slope.get_ydata(), Tolerance.FLOAT32)


def test_schedules_are_drawn_over_the_reference():
    band, line = plots.schedules({"linear": WARMUP}, 12, reference=torch_ref.build_schedule).lines
    assert list(line.get_xdata()) == list(range(13))
    assert_agree(band.get_ydata(), line.get_ydata(), Tolerance.FLOAT32)


def test_tiny_float32_gradients_do_not_underflow():
    layers = [np.full(4, size, np.float32) for size in (2.0**-100, 2.0)]
    (line,) = plots.gradient_sizes({"net": layers}).lines
    assert list(line.get_ydata()) == [2.0**-100, 2.0]


@pytest.mark.parametrize("scores", [first_feature, lambda rows: rows[:, :1] * [1, -1]])
def test_the_boundary_lies_where_the_prediction_changes(scores):
    ax = plots.boundary(lambda rows: scores(rows - 0.25), POINTS, np.zeros(9))
    x = ax.collections[-1].get_paths()[0].vertices[:, 0]
    assert_agree(np.full(len(x), 0.25), x, Tolerance.FLOAT32)


def test_only_wrong_predictions_show_their_label():
    ax = plots.images(np.zeros((3, 2, 2)), [1, 2, 3], [1, 7, 3])
    assert [text.get_text() for text in ax.texts] == ["1", "2, not 7", "3"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: plots.curves({}), "no runs"),
        (lambda: plots.curves({"a": RUN.losses}), "expected the History"),
        (lambda: plots.curves({"a": spec.History(np.ones(0))}), "no steps"),
        (lambda: plots.gap(RUN, spec.History(np.ones(3))), "12000 steps and the candidate 3"),
        (lambda: plots.overlay([0, 1], {"a": [1, 2, 3]}), "shape of x"),
        (lambda: plots.schedules({"a": WARMUP}, 0), "at least 1"),
        (lambda: plots.boundary(first_feature, np.ones((4, 3)), np.ones(4)), r"\(4, 2\)"),
        (lambda: plots.images(np.ones((2, 784))), "height, width"),
        (lambda: plots.images(np.ones((1000, 2, 2))), "1 to 400 images"),
        (lambda: plots.images(np.ones((2, 4, 4)), np.ones((2, 10))), "a class for each"),
        (lambda: plots.attention(np.ones((2, 3, 3))), "one head"),
        (lambda: plots.attention(np.eye(3), ["a"]), "1 tokens"),
    ],
)
def test_bad_input_is_refused_before_a_figure_opens(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
    assert not plt.get_fignums()
