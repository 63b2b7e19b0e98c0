"""A report in a terminal, a page, a plot, a test and a shell, and the picture of a model."""

import collections
import subprocess
import sys
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from matplotlib.figure import Figure
from torch import nn

import spec
import torch_ref
from jax_impl.cli import main
from tests.parity.ports import floats, pair, traces

ODD_NAME = "<b>$\\x$\x1b[31m"


def one_layer(name, seed):
    torch.manual_seed(seed)
    model = nn.Sequential(collections.OrderedDict({name: nn.Linear(4, 4)}))
    return torch_ref.trace(model, floats(3, 4))


@pytest.fixture
def report():
    return spec.compare(one_layer(ODD_NAME, 0), one_layer(ODD_NAME, 1))


def test_the_assertion_carries_the_report(report):
    assert not report
    with pytest.raises(AssertionError, match="Likely cause: different weights"):
        report.assert_ok()


def test_a_name_cannot_drive_the_terminal(report):
    assert "\x1b" not in str(report)
    assert "<b>" in str(report)


def test_a_name_stays_text_in_the_page(report):
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.append(tag), texts.append
    parser.feed(report._repr_html_())
    assert "table" in tags
    assert "b" not in tags
    assert any(text.startswith("<b>") for text in texts)


def test_the_plot_has_a_point_for_each_row_and_marks_the_first(report):
    ax = report.plot(Figure().subplots())
    ax.figure.draw_without_rendering()
    errors, _, first = ax.lines
    assert len(errors.get_xdata()) == len(report.rows)
    assert first.get_ydata() == [next(row.error for row in report.rows if not row.ok)]


def test_spec_loads_no_plotting_library():
    program = "import spec, sys; sys.exit('matplotlib' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_the_picture_counts_tied_weights_once_and_folds_blocks():
    reference, port = pair("Transformer")
    for trace in traces(reference, port):
        picture = trace.picture()
        assert picture.parameters == sum(p.numel() for p in reference.parameters())
        assert [layer.repeats for layer in picture.inside] == [1, 2, 1]
        assert "[3, 6, 16] → [3, 6, 32]" in str(picture)


def test_a_name_stays_text_in_the_picture(tmp_path):
    one_layer(ODD_NAME, 0).picture().save(tmp_path / "model.svg")
    texts = ElementTree.parse(tmp_path / "model.svg").getroot().itertext()
    assert any(text.startswith("<b>") for text in texts)


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    one_layer("fc", 0).save("own")
    one_layer("fc", 1).save("wrong")
    one_layer("dense", 0).save("renamed")
    spec.History(np.ones(2)).save("history")
    (tmp_path / "cut").write_bytes((tmp_path / "own").read_bytes()[:-9])
    return tmp_path


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("own own", 0, "OK"),
        ("history history", 0, "OK"),
        ("own renamed --rename fc=dense", 0, "OK"),
        ("own renamed", 1, "rename={'fc': 'dense'}"),
        ("own wrong", 1, "first divergence is at 'fc'"),
        ("own history", 2, "give two of a kind"),
        ("own absent", 2, "no file at absent"),
        ("own cut", 2, "truncated"),
    ],
)
def test_diff_exits_with_the_verdict(files, capsys, arguments, status, message):
    assert main(["diff", *arguments.split()]) == status
    assert message in "".join(capsys.readouterr())


def test_diff_writes_a_page_but_never_over_its_input(files):
    assert main(["diff", "own", "wrong", "--html", "report.html"]) == 1
    assert "different weights" in (files / "report.html").read_text()
    assert main(["diff", "own", "wrong", "--html", "./wrong"]) == 2
    assert spec.Trace.load("wrong").calls
