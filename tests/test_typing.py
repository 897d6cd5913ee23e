import subprocess
import sys

from tests.support.paths import ROOT


def test_the_public_api_and_the_examples_are_typed_and_misuse_is_an_error():
    examples = [
        "examples/quote/app.py",
        "examples/complaint/app.py",
        "examples/expenses/app.py",
        "examples/expenses/commands.py",
    ]
    files = ["tests/support/typed_api.py", *examples]
    command = [sys.executable, "-m", "mypy", "--explicit-package-bases", *files]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
