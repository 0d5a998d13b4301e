"""The examples and the Python in the docs run, and the docs' links lead somewhere."""

import re

import pytest

from .conftest import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PRINTED = {
    "colour_quantisation": "A channel is off by",
    "customer_segments": "Suggested K = 4",
    "embedding_index": "for 100% of the queries",
    "product_quantisation": "128 bytes a row became 8",
    "quickstart": "pixels: 307,200 x 3",
    "steps": "Drew 4 steps",
}


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.stem)
def test_an_example_prints_its_result(path, python):
    assert PRINTED[path.stem] in " ".join(python(path.read_text()))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_a_page_runs_and_its_links_exist(page, tmp_path, monkeypatch):
    text = page.read_text()
    for link in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / link).exists(), link
    monkeypatch.chdir(tmp_path)
    exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.S)), {"__name__": "page"})
