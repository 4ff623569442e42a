"""The manual's examples run, its links lead somewhere, and it leaves nothing out."""

import re
import runpy
from dataclasses import fields
from pathlib import Path

import pytest
from machines import GPU_MARKS

import tileroller as tr
from tileroller.graph import operations
from tileroller.passes.pipeline import PASSES
from tileroller.targets import TARGETS

ROOT = Path(__file__).parents[1]
PAGES = {path: path.read_text("utf-8") for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}


def blocks(language, text):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.M | re.S)


def examples():
    """Each page's code without the blocks that need a GPU, and whole where one would change what it does."""
    for path, text in PAGES.items():
        whole, output = "\n".join(blocks("python", text)), "\n".join(blocks("output", text))
        if portable := "\n".join(block for block in blocks("python", text) if "# needs a GPU" not in block):
            yield pytest.param(portable, output, id=path.stem)
        if whole != portable or "cuda.is_available" in whole:
            yield pytest.param(whole, output, id=f"{path.stem}-gpu", marks=GPU_MARKS)


def page(name):
    return PAGES[ROOT / "docs" / f"{name}.md"]


@pytest.mark.parametrize(("code", "excerpts"), list(examples()))
def test_examples(code, excerpts, tmp_path, monkeypatch, capsys):
    """Those of one page build on each other, and have their assertions there.

    They print the lines of the page's `output` blocks, in that order. … stands for any text.
    """
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TILEROLLER_TUNED", str(tmp_path / "tuned.json"))
    Path("example.py").write_text(code, "utf-8")
    runpy.run_path(str(tmp_path / "example.py"), run_name="__main__")
    printed = iter(capsys.readouterr().out.splitlines())
    for line in excerpts.splitlines():
        if line.strip() not in ("", "…"):
            pattern = ".*".join(map(re.escape, line.split("…")))
            assert any(re.fullmatch(pattern, each) for each in printed), f"not printed, or out of order: {line}"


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
    table = page("passes").partition("## The built-in passes")[2].partition("\n## ")[0]
    listed = re.findall(r"^\| `(\w+)` \|", table, re.M)
    assert listed == [step.__name__ for step in PASSES]
    kinds = [kind.__name__ for kind in operations.Operation.__subclasses__() if kind.__module__ == operations.__name__]
    assert [name for name in kinds if f"`{name}`" not in page("passes")] == []
    assert [path.name for path in PAGES if f"(docs/{path.name})" not in PAGES[ROOT / "README.md"]] == ["README.md"]


def test_the_readmes_figures_are_the_benchmarks():
    rows = PAGES[ROOT / "README.md"].split("summary -->")[1].splitlines()[1:-1]
    assert len(rows) > 10 and [row for row in rows if f"\n{row}" not in page("performance")] == []
