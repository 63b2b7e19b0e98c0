"""Runs the Python examples of each page, top to bottom, as one program.

A page that holds `<!-- slow -->` needs a pretrained model, or many seconds.
"""

import importlib
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
WHOLE_JOBS = ("data", "plots", "tabular", "text")


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def as_parameter(page):
    slow = "<!-- slow -->" in page.read_text()
    return pytest.param(page, id=page.name, marks=[pytest.mark.slow] if slow else [])


@pytest.mark.parametrize("page", [as_parameter(page) for page in PAGES if examples(page)])
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for number, example in enumerate(examples(page), 1):
        exec(compile(example, f"{page.name}, example {number}", "exec"), namespace)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:)([^)#\s]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize(
    "module", ["spec", "torch_ref", "jax_impl", *(f"jax_impl.{name}" for name in WHOLE_JOBS)]
)
def test_the_reference_lists_every_public_name(module):
    listed = re.findall(r"[`.](\w+)[`(]", (ROOT / "docs" / "api.md").read_text())
    assert set(importlib.import_module(module).__all__) - set(listed) == set()
