"""The examples in the manual, as they stand there."""

import re
import shlex
from pathlib import Path

from langchain.agents import create_agent
from langchain_core.messages import AIMessage

from phaseboard.testing import TestBoard
from tests.support.api_server import serving
from tests.support.paths import ROOT
from tests.support.scripted_langchain import ASK, Scripted, replies


def blocks(page):
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    return re.findall(r"```\w[\w ]*\n(.*?)```", text, re.S)


def test_the_remote_agent():
    desk, agent, _ = blocks("remote-agents.md")
    exec(desk, names := {"__name__": "desk"})
    with TestBoard(names["app"]) as board, serving(board) as admin:
        case = board.submit({"paid_cents": 500})
        exec(agent, {"url": admin.url, "token": admin.create_token("h", "agent", agent="helper")})
        assert case.expect("refunded").result(names["Refund"]).cents == 500


def test_the_two_lines_for_langchain():
    def refund(cents: int) -> str:
        """Refund the order."""
        raise AssertionError("the gate let it through")

    wrong = AIMessage("", tool_calls=[{"name": "refund", "args": {"cents": 5000}, "id": "1"}])
    model = Scripted(messages=iter([wrong, AIMessage("Sorry.")]))
    names = {"create_agent": create_agent, "model": model, "refund": refund}
    exec(blocks("remote-agents.md")[-1], names)
    [reply] = replies(names["agent"].invoke(ASK))
    assert reply == "Refused (mismatch): cents must be 500, not 5000."


def test_the_evaluation(command, monkeypatch):
    monkeypatch.setattr("phaseboard.cli.logs.configure_logs", lambda _: None)
    monkeypatch.setenv("PHASEBOARD_APP_DIR", str(ROOT))
    cases, line, printed = blocks("evaluating.md")
    Path("cases.jsonl").write_text(cases)
    ran = command(*shlex.split(line)[1:])
    assert (ran.status, ran.out) == (1, printed)
