import subprocess
import sys

import pytest

from phaseboard.cli.commands import declared_by_all, listed, merge
from phaseboard.cli.output import say, say_table
from phaseboard.cli.settings import CliSettings
from tests.support.paths import ROOT

NAMES = [command.name for command in listed(merge(declared_by_all(CliSettings.parse({}))))]


def test_the_help_lists_every_command_and_imports_no_library(command):
    script = (
        "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr));"
        "from phaseboard.cli.main import main; main()"
    )
    done = subprocess.run([sys.executable, "-c", script, "--help"], capture_output=True, text=True)
    assert [name for name in NAMES if f"  {name} " not in done.stdout] == []
    assert not {"typer", "pydantic", "httpx", "redis", "sqlalchemy"} & set(done.stderr.split())


@pytest.mark.parametrize("name", NAMES)
def test_every_command_has_help_and_is_in_the_manual(command, name):
    done = command(*name.split(), "--help")
    assert done.status == 0
    assert done.out.startswith(f"Usage: phaseboard {name} ")
    manual = ROOT / "docs/commands.md"
    assert f"`{name}" in manual.read_text(encoding="utf-8")


@pytest.mark.parametrize(("typed", "meant"), [("shwo", "show"), ("import", "import orders")])
def test_a_mistyped_command_gets_a_suggestion(command, typed, meant):
    done = command(typed)
    assert done.status == 2
    assert f"`phaseboard {meant}`" in done.err


def test_text_from_a_case_cannot_steer_the_terminal(capsys):
    say("\x1b[2J[bold]MUG")
    say_table(["SKU", "N"], [["茶\r\nX", 1]])
    assert capsys.readouterr().out == "\\x1b[2J[bold]MUG\nSKU     N\n茶\\r X  1\n"
