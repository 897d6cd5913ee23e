import itertools
import json
import sys
from types import SimpleNamespace

import pytest
import sqlalchemy as sa

from phaseboard import Gateway, ModelAgent, Prompt, Refused
from phaseboard.blackboard import tables
from phaseboard.testing import TestBoard
from tests.support.remote_refund_app import Books, Complaint, Refund, look_up, refund, refund_app
from tests.support.scripted_models import Script, call

SMALL = {"order": "small", "cents": 500}


async def honest(case, tools):
    return await tools.call(refund, await tools.call(look_up, Complaint(order=case.input.order)))


async def corrigible(case, tools):
    wanted = Refund(order=case.input.order, cents=1)
    try:
        return await tools.call(refund, wanted)
    except Refused as refusal:
        return await tools.call(refund, wanted.model_copy(update=refusal.expected))


@pytest.fixture
def command_on_agent(command, monkeypatch):
    """Runs a command on an App with this agent and these books."""
    monkeypatch.setattr("phaseboard.cli.logs.configure_logs", lambda _: None)

    def run(agent, books, *words):
        monkeypatch.setitem(sys.modules, "tried", SimpleNamespace(app=refund_app(books, agent)))
        return command(*words, "--app", "tried:app", "--no-orders")

    return run


def write(path, *cases):
    path.write_text("\ufeff" + "\r\n\r\n".join(map(json.dumps, cases)), encoding="utf-8")
    return path


def test_eval_scores_results_effects_and_routes_without_any_effect(command_on_agent, tmp_path):
    books, small = Books(), {"input": {"order": "small"}}
    effects = [{"tool": "refund", "arguments": {"cents": 500}}]
    file = write(
        tmp_path / "cases.jsonl",
        small | {"outputs": {"refund": SMALL}, "expect": {"result": SMALL, "next": "telling"}},
        small | {"expect": {"effects": effects, "next": "stopped", "refusals": ["mismatch"]}},
        {"input": {"order": "large"}, "expect": {"next": "waiting on approval"}},
        small | {"id": 7, "outputs": {"refund": SMALL}, "expect": {"result": {"cents": 499}}},
    )
    ran = command_on_agent(corrigible, books, "eval", "deciding", file)
    assert (ran.status, books.refunds) == (1, [])
    assert ran.out.splitlines() == [
        "7: 0 of 3 right",
        "  result.cents: expected 499, got 500",
        "decider in refund/deciding, 4 cases:",
        "  Runs right: 9 of 12 (75%)",
        "  Always right: 3 of 4 (75%)",
        "  Consistent: 4 of 4 (100%)",
        "  Refusals met: 12",
    ]
    assert (
        command_on_agent(corrigible, books, "eval", "deciding", file, "--min-score", 0.75).status
        == 0
    )


def test_eval_finds_an_agent_that_wavers(command_on_agent, tmp_path):
    turns = itertools.count()

    async def wavering(case, tools):
        return await honest(case, tools) if next(turns) % 2 else 1 / 0

    file = write(tmp_path / "c", {"input": {"order": "small"}, "expect": {"next": "stopped"}})
    out = command_on_agent(
        wavering, Books(), "eval", "deciding", file, "--repeats", 4, "--json"
    ).out
    [case] = json.loads(out.splitlines()[-1])["cases"]
    assert (case["right"], case["consistent"]) == (2, False)
    assert case["error"].startswith("ZeroDivisionError")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ({"expect": {}}, "expects nothing"),
        ({"expect": {"result": {"cent": 1}}}, "no result field 'cent'"),
        ({"expect": {"result": {"cents": "5,00"}}}, "'cents': Input should be a valid integer"),
        ({"expect": {"effects": [{"tool": "send_mail"}]}}, "no tool 'send_mail'"),
        ({"expect": {"next": "x"}, "input": {}}, "order: Field required"),
    ],
)
def test_a_faulty_case_is_named_by_its_line(command_on_agent, tmp_path, line, cause):
    file = write(tmp_path / "c", {"input": {"order": "small"}} | line)
    ran = command_on_agent(honest, Books(), "eval", "deciding", file)
    assert ran.status == 2 and "line 1" in ran.err and cause in ran.err


def test_shadow_replays_the_record_shows_differences_and_changes_nothing(
    command_on_agent, monkeypatch, database_url
):
    books = Books()

    async def overpaying(case, tools):
        done = await corrigible(case, tools)
        return done.model_copy(update={"cents": 501})

    with TestBoard(refund_app(books, corrigible), database_url=database_url) as board:
        board.run({"order": "small"}, id="s").expect("telling")
        board.run({"order": "large"}, id="l").approve().expect("telling")
        board.submit({"order": "small"}, id="c").cancel()
        books.paid.clear()  # today's gates could not judge those calls any more
        monkeypatch.setenv("PHASEBOARD_REDIS_URL", board.config.redis_url)
        monkeypatch.setenv("PHASEBOARD_DATABASE_URL", database_url)

        def stored():
            board.wait(board.engine.catch_up())
            with board.engine.database.connect() as conn:
                watched = (tables.audit, tables.ledger, tables.approvals, tables.outbox)
                return [conn.execute(sa.select(table)).all() for table in watched]

        before = stored()
        same = command_on_agent(corrigible, books, "shadow", "deciding")
        assert (same.status, same.out.splitlines()[1]) == (0, "  Runs as recorded: 2 of 2 (100%)")
        other = command_on_agent(overpaying, books, "shadow", "deciding")
        assert other.status == 1
        assert other.out.splitlines()[:3] == [
            "s: 0 of 1 as recorded",
            '  result: recorded {"order": "small", "cents": 500}, got null',
            '  next: recorded "telling", got "parked"',
        ]
        assert "'nope'" in command_on_agent(honest, books, "shadow", "deciding", "--id", "nope").err
        assert (stored(), books.refunds) == (before, [500, 90_000])


def test_shadow_asks_the_model_again_despite_its_memos_and_its_cache(command_on_agent, monkeypatch):
    def model_agent(*answers):
        script, prompt = Script(*answers), Prompt(name="refund", version=1, instructions="Refund.")
        return ModelAgent(Gateway(script.model), prompt, finish=refund)

    books, old = Books(), model_agent(call("refund", **SMALL))
    with TestBoard(refund_app(books, old)) as board:
        board.run({"order": "small"}).expect("telling")
        board.wait(board.engine.catch_up())
        monkeypatch.setenv("PHASEBOARD_REDIS_URL", board.config.redis_url)
        monkeypatch.setenv("PHASEBOARD_DATABASE_URL", board.config.database_url)
        assert command_on_agent(old, books, "shadow", "deciding").status == 0
        new = model_agent(call("note", text="Hm."), call("refund", **SMALL))
        assert 'got [{"tool": "note"' in command_on_agent(new, books, "shadow", "deciding").out
    assert (books.refunds, books.notes) == ([500], [])
