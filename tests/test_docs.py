"""The Python blocks of each page run, in order, in one namespace."""

import ast
import re
from pathlib import Path

import pytest

import jaxopt_book as jb

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [
    pytest.param(page, marks=[pytest.mark.slow] if page.name == "examples.md" else [])
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if BLOCK.search(page.read_text("utf-8"))
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    namespace = {"__name__": "example"}
    for block in BLOCK.findall(page.read_text("utf-8")):
        exec(compile(block, page.name, "exec"), namespace)
    assert len(namespace) > 2


def test_the_reference_lists_every_public_name():
    listed = re.findall(r"^::: .*?(\w+)$", (ROOT / "docs/reference.md").read_text("utf-8"), re.M)
    assert set(jb.__all__) <= set(listed)


def test_each_explained_message_is_one_that_minimize_gives():
    source = ast.parse((ROOT / "jaxopt_book/drivers/messages.py").read_text("utf-8"))
    texts = [str(node.value) for node in ast.walk(source) if isinstance(node, ast.Constant)]
    phrases = re.findall(
        r"^\| `(.+?)` \|", (ROOT / "docs/troubleshooting.md").read_text("utf-8"), re.M
    )
    assert len(phrases) > 10
    assert [phrase for phrase in phrases if not any(phrase in text for text in texts)] == []


@pytest.mark.parametrize("folder", ["jaxopt_book", "jaxopt_book/harness"])
def test_the_architecture_page_names_every_module(folder):
    page = (ROOT / "docs/architecture.md").read_text("utf-8")
    modules = [f"`{file.name}`" for file in (ROOT / folder).glob("*.py") if file.stem != "__init__"]
    modules += [f"`{file.parent.name}/`" for file in (ROOT / folder).glob("*/__init__.py")]
    assert [module for module in modules if module not in page] == []
