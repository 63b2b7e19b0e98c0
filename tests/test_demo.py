import re

import pytest
from sklearn.datasets import load_iris

from jax_impl import activations
from jax_impl.cli import main


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def accuracies(output):
    return [float(found) for found in re.findall(r"accuracy ([\d.]+)%", output)]


def test_both_sides_learn_the_digits_alike_and_a_plot_is_saved(capsys, tmp_path):
    assert main(["demo"]) == 0
    theirs, ours = accuracies(capsys.readouterr().out)
    assert theirs == ours > 90
    assert [file.name for file in tmp_path.iterdir()] == ["lockstep-demo.png"]


def test_a_file_with_words_for_labels_gets_a_test_split(capsys):
    iris = load_iris(as_frame=True)
    iris.frame.assign(target=iris.target_names[iris.target]).to_csv("iris.csv", index=False)
    assert main(["demo", "--data=iris.csv", "--optimizer=nadam", "--dtype=float64"]) == 0
    assert "120 rows to train on, 30 to test" in capsys.readouterr().out


def test_runs_that_diverge_exit_with_1(capsys, monkeypatch):
    monkeypatch.setitem(activations.ACTIVATIONS, "tanh", activations.hardtanh)
    # No other test compiles this optimizer for this model, so none shares the wrong program.
    assert main(["demo", "--epochs=1", "--optimizer=Adamax"]) == 1
    assert "DIVERGE" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("option", "message"), [("--data=absent", "no file or folder"), ("--plot=a.txt", "must end in")]
)
def test_bad_input_exits_with_2(capsys, option, message):
    assert main(["demo", option]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_mnist_reaches_its_accuracy_in_step_with_pytorch(capsys, data_dir, dtype):
    assert main(["demo", "--data", str(data_dir / "mnist"), "--dtype", dtype]) == 0
    output = capsys.readouterr().out
    assert "12,000 steps" in output
    assert min(accuracies(output)) >= 97.3


def test_a_single_row_cannot_be_split(capsys, tmp_path):
    (tmp_path / "one.csv").write_text("a,b,label\n1,2,x\n")
    assert main(["demo", "--data=one.csv"]) == 2
    assert "has one row" in capsys.readouterr().err
