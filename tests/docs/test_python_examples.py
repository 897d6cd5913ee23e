"""Runs the Python examples of every page.

A page's `python` blocks are one script. A block with title="NAME.py" is saved as that file
instead, and pytest runs those named test_*. The lines of a block with title="output" must be
printed, in order. A block marked `notest` is only compiled, and its phaseboard imports run.
"""

import ast

import pytest

from tests.support.manual import blocks, run_python, save_files
from tests.support.paths import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def our_imports(block):
    tree = compile(block.text, "example", "exec", ast.PyCF_ONLY_AST)
    imports = (node for node in tree.body if isinstance(node, ast.Import | ast.ImportFrom))
    return "; ".join(
        text for text in map(ast.unparse, imports) if text.split()[1].startswith("phaseboard")
    )


def run_page(page, folder):
    save_files(page, folder)
    script, modules = "", []
    for block in blocks(page):
        if block.language != "python":
            continue
        # Blank lines stand for the prose, so that a traceback gives the page's own line numbers.
        script += "\n" * (block.line - script.count("\n"))
        if not block.runs:
            script += our_imports(block) + "\n"
        elif block.title:
            modules.append(block.title)
        else:
            script += block.text
    script += "".join(f"\n__import__({name[:-3].replace('/', '.')!r})" for name in modules)
    (folder / f"{page.name}.py").write_text(script, encoding="utf-8")

    printed = iter(map(str.strip, run_python(folder, f"{page.name}.py").splitlines()))
    for block in blocks(page):
        for line in block.text.splitlines() if block.title == "output" else ():
            assert line.strip() in printed, f"{page.name}:{block.line}: not printed: {line}"
    if tests := [name for name in modules if name.startswith("test_")]:
        run_python(folder, "-m", "pytest", "-q", "-p", "no:cacheprovider", *tests)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if any(block.language == "python" for block in blocks(page))],
    ids=lambda page: page.stem,
)
def test_a_pages_examples_run(page, tmp_path):
    run_page(page, tmp_path)


@pytest.mark.parametrize(
    "example",
    [
        "```python\n1 / 0\n```",
        '```python\nprint(1)\n```\n```text title="output"\n2\n```',
        '```python title="broken.py"\n1 / 0\n```',
        "```python notest\nfrom phaseboard.contracts import nothing\n```",
    ],
    ids=["error", "output", "file", "import"],
)
def test_a_wrong_example_is_found(tmp_path, example):
    (page := tmp_path / "page.md").write_text(example)
    with pytest.raises(AssertionError):
        run_page(page, tmp_path)
