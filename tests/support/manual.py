"""The fenced blocks of the manual's pages."""

import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from textwrap import dedent

# Beside the command under test, so that an installed copy can be tried as well.
PYTHON = Path(os.environ.get("COMMAND_UNDER_TEST", sys.executable)).with_name("python")

_FENCE = re.compile(r"^( *)```(\w*)([^\n]*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)


@dataclass
class Block:
    language: str
    title: str
    runs: bool
    line: int
    text: str


def blocks(page):
    text = page.read_text(encoding="utf-8")
    return [
        Block(
            language=found[2],
            title="".join(re.findall(r'title="(.*?)"', found[3])),
            runs="notest" not in found[3].split(),
            line=text.count("\n", 0, found.start(4)),
            text=dedent(found[4]),
        )
        for found in _FENCE.finditer(text)
    ]


def save_files(page, folder):
    for block in blocks(page):
        if "." in block.title:
            (folder / block.title).parent.mkdir(parents=True, exist_ok=True)
            (folder / block.title).write_text(block.text, encoding="utf-8")


def run_python(folder, *arguments):
    """What it printed, in a fresh process that sees neither our settings nor the checkout."""
    hidden = ("PHASEBOARD_", "PYTEST_", "PYTHONPATH")
    env = {name: value for name, value in os.environ.items() if not name.startswith(hidden)}
    env["PHASEBOARD_DATA"] = str(folder / "data")
    done = subprocess.run(
        [PYTHON, *arguments], cwd=folder, env=env, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
