"""The Python in each release's manual and examples runs, unchanged, on today's package."""

import shutil
from concurrent.futures import ThreadPoolExecutor

from tests.docs import test_agent_pages, test_models, test_tutorial
from tests.docs.test_python_examples import run_page
from tests.support.manual import blocks, run_python


def test_every_pages_examples_run(release, tmp_path_factory):
    pages = [release.source / "README.md", *release.source.glob("docs/**/*.md")]
    pages = [page for page in pages if any(block.language == "python" for block in blocks(page))]
    assert len(pages) >= 10
    with ThreadPoolExecutor(2) as threads:
        list(threads.map(run_page, pages, [tmp_path_factory.mktemp(page.stem) for page in pages]))


def test_the_examples_import_and_pass_their_own_tests(release, tmp_path):
    shutil.copytree(release.source / "examples", tmp_path / "examples")
    apps = [f"examples.{app.parent.name}.app" for app in tmp_path.glob("examples/*/app.py")]
    run_python(tmp_path, "-c", "\n".join(f"import {name}; {name}.app.check()" for name in apps))
    run_python(tmp_path, "-m", "pytest", "-q", "--import-mode=importlib", "examples")


def test_the_examples_that_need_an_api_or_a_model(release, open_board, tmp_path, monkeypatch):
    monkeypatch.setattr(test_agent_pages, "ROOT", release.source)
    monkeypatch.setattr(test_models, "PAGE", (release.source / "docs/models.md").read_text("utf-8"))
    test_agent_pages.test_the_remote_agent()
    test_agent_pages.test_the_two_lines_for_langchain()
    test_models.test_the_examples_run(open_board, tmp_path, monkeypatch)


def test_the_tutorial_runs_on_a_real_server(release, tmp_path, monkeypatch):
    monkeypatch.setattr(test_tutorial, "PAGE", release.source / "docs/tutorial.md")
    test_tutorial.test_the_tutorial_runs_on_a_real_server(tmp_path)
