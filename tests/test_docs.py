"""The manual's examples run, its links lead somewhere, and it leaves nothing out."""

import re
import runpy
from dataclasses import fields
from pathlib import Path

import pytest
from machines import GPU_MARKS

import tileroller as tr
from tileroller.passes.pipeline import PASSES
from tileroller.targets import TARGETS

ROOT = Path(__file__).parents[1]
PAGES = {path: path.read_text("utf-8") for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}
EXAMPLES = [
    pytest.param(code, id=path.stem, marks=GPU_MARKS if "# needs a GPU" in code else ())
    for path, text in PAGES.items()
    if (code := "\n".join(re.findall(r"^```python\n(.*?)^```", text, re.M | re.S)))
]


def page(name):
    return PAGES[ROOT / "docs" / f"{name}.md"]


@pytest.mark.parametrize("code", EXAMPLES)
def test_examples(code, tmp_path, monkeypatch):
    """Those of one page build on each other, and have their assertions there."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TILEROLLER_TUNED", str(tmp_path / "tuned.json"))
    Path("example.py").write_text(code, "utf-8")
    runpy.run_path("example.py", run_name="__main__")


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.stem)
def test_links(path):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", PAGES[path]):
        linked = (path.parent / file).resolve() if file else path
        assert linked.exists(), file
        headings = re.findall(r"^#+ (.*)", PAGES.get(linked, ""), re.M)
        assert anchor in ["", *(re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings)]


def test_nothing_is_left_out():
    manual = page("api") + page("numerics")
    assert [name for name in tr.__all__ if not re.search(rf"(tr\.|`){name}\b", manual)] == []
    assert [field.name for field in fields(tr.Schedule) if f"`{field.name}`" not in page("schedules")] == []
    assert [name for name in TARGETS if f"`{name}`" not in page("targets")] == []
    listed = re.findall(r"^\| `(\w+)` \|", page("architecture").partition("## Passes")[2].partition("\n## ")[0], re.M)
    assert listed == [step.__name__ for step in PASSES]
    assert [path.name for path in PAGES if f"(docs/{path.name})" not in PAGES[ROOT / "README.md"]] == ["README.md"]
