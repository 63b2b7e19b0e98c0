import re
from pathlib import Path

import nbclient
import nbformat
import pytest

from spec import hub

FOLDER = Path(__file__).parent.parent / "notebooks"
NOTEBOOKS = sorted(FOLDER.glob("*.ipynb"))
WITH_DATA = [path for path in NOTEBOOKS if "import sources" in path.read_text(encoding="utf-8")]
each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def outputs(notebook):
    return [output for cell in code_cells(notebook) for output in cell.outputs]


def printed(notebook):
    """All the text that the cells put out."""
    return "".join(o.get("text") or o["data"].get("text/plain", "") for o in outputs(notebook))


def figures(notebook):
    return sum("image/png" in output.get("data", {}) for output in outputs(notebook))


def run(path, monkeypatch):
    """Runs a notebook, whose own assertions raise if the frameworks disagree."""
    # PyTorch's idle threads would spin, and starve whatever else shares the cores.
    monkeypatch.setenv("OMP_WAIT_POLICY", "passive")
    monkeypatch.delenv("MPLBACKEND", raising=False)
    notebook = nbformat.read(path, 4)
    stored_figures = figures(notebook)
    nbclient.execute(notebook, cwd=FOLDER, timeout=900)
    assert figures(notebook) == stored_figures
    assert "Warning" not in printed(notebook)
    return notebook


def test_the_readme_lists_every_notebook():
    listed = re.findall(r"\((\w+\.ipynb)\)", (FOLDER / "README.md").read_text(encoding="utf-8"))
    assert listed
    assert listed == [path.name for path in NOTEBOOKS]


@each_notebook
def test_a_notebook_is_stored_small_and_clean_with_the_outputs_of_one_run(path):
    assert path.stat().st_size < 1_000_000
    notebook = nbformat.read(path, 4)
    nbformat.validate(notebook)
    cells = code_cells(notebook)
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    assert not any("execution" in cell.metadata for cell in cells), "it holds timestamps"
    assert not any(o.output_type == "error" or o.get("name") == "stderr" for o in outputs(notebook))
    assert figures(notebook)
    assert not re.search(r"(?<![\w.-])(/[\w.-]+){2,}|stand-in", printed(notebook))


@each_notebook
def test_a_notebook_links_to_files_that_exist(path):
    prose = "".join(c.source for c in nbformat.read(path, 4).cells if c.cell_type == "markdown")
    links = re.findall(r"\]\((?!https:)([^)#]+)", prose)
    assert [link for link in links if not (FOLDER / link).exists()] == []


@pytest.mark.slow
@each_notebook
def test_a_notebook_runs(path, request, monkeypatch):
    if path in WITH_DATA:
        monkeypatch.setenv("LOCKSTEP_DATA", str(request.getfixturevalue("data_dir")))
    assert "stand-in" not in printed(run(path, monkeypatch))


@pytest.mark.slow
@pytest.mark.parametrize("path", WITH_DATA, ids=lambda path: path.stem)
def test_without_real_data_a_notebook_runs_on_a_stand_in_and_says_so(path, monkeypatch):
    if path.stem == "6_bert":
        # Its models must be in the cache before the hub is turned off.
        for name in ("sentence-transformers/all-MiniLM-L6-v2", "google-bert/bert-base-uncased"):
            hub.locate(name, weights=True)
        hub.locate("google-bert/bert-base-multilingual-cased")
    monkeypatch.delenv("LOCKSTEP_DATA", raising=False)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert "stand-in" in printed(run(path, monkeypatch))
