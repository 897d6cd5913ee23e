"""The tutorial's steps that need a server. test_python_examples.py runs the rest."""

import shlex

from tests.support.manual import blocks, run_python, save_files
from tests.support.paths import ROOT
from tests.support.servers import eventually
from tests.support.system import System

PAGE = ROOT / "docs/tutorial.md"


def test_the_tutorial_runs_on_a_real_server(tmp_path):
    save_files(PAGE, tmp_path)
    shell = "".join(block.text for block in blocks(PAGE) if block.language == "sh")
    commands = [shlex.split(line)[1:] for line in shell.splitlines() if line[:11] == "phaseboard "]
    assert [words[0] for words in commands[:3]] == ["check", "graph", "up"]

    with System(tmp_path).up(*commands.pop(2)[1:]) as system:
        script = (tmp_path / "submit.py").read_text().replace("http://127.0.0.1:8000", system.url)
        assert run_python(tmp_path, "-c", script) == "waiting approval\n"
        for words in commands:
            done = system.run(*words)
            assert done.returncode == 0, done.stdout + done.stderr
        eventually(lambda: system.client.case("refund", "r1")["current_phase"] == "refunded")
    assert (tmp_path / "paid" / "refund_r1_1_paying_1_pay").read_text() == "300.00"
