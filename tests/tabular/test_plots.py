import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

from jax_impl.tabular import plot_embedding, plot_embedding_pairs, plot_play
from tests.support.agreement import assert_identical
from tests.tabular.common import plays

LABELS = pd.Index(["a", r"$\not{math$", "c", "d"], name="city")
VECTORS = pd.DataFrame(np.random.default_rng(0).normal(size=(4, 3)), LABELS)


@pytest.fixture(autouse=True)
def _closed_afterwards():
    yield
    plt.close("all")


@pytest.mark.parametrize("size", [1, 2, 3])
def test_a_scatter_plot_names_each_category_as_plain_text(size):
    ax = plot_embedding(VECTORS.iloc[:, :size])
    ax.figure.canvas.draw()
    assert {text.get_text() for text in ax.texts} == set(LABELS)
    assert ("principal" in ax.get_xlabel()) == (size > 2)


def test_a_pair_plot_sets_each_dimension_against_each_other():
    axes = np.reshape(plot_embedding_pairs(VECTORS).axes, (3, 3))
    assert_identical(VECTORS[[0, 2]], axes[2, 0].collections[0].get_offsets())


def test_players_stand_at_their_yards_in_their_teams():
    play = plays(1)
    ax = plot_play(play.assign(number=range(22)), label="number")
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["away", "home"]
    assert_identical(play[play["Team"] == "home"][["X", "Y"]], ax.collections[-1].get_offsets())
    assert ax.texts[-1].get_text() == "21"


def test_what_is_not_one_play_in_yards_is_refused():
    with pytest.raises(ValueError, match="select the players of one play"):
        plot_play(plays(5))
    with pytest.raises(ValueError, match=r"column 'X' holds 300\.0"):
        plot_play(plays(1).assign(X=300))
