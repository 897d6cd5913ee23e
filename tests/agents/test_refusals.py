"""What an agent may not do is refused, audited, and changes nothing."""

from dataclasses import replace

import pytest

from phaseboard import Refused, tool
from phaseboard.blackboard import audit
from phaseboard.blackboard.case_hash import CaseHash
from phaseboard.contracts.errors import Forbidden
from phaseboard.phases.routing import Route
from tests.support.board_faults import claim, expire_leases, play
from tests.support.errand_app import Errand, errands, nothing
from tests.support.shops import buy, shop_board, stock


def refusals(case):
    return [(event["actor"], event["code"]) for event in case.events("refusal")]


def test_an_edge_that_is_not_in_the_table(open_checked_board, database_url):
    board = open_checked_board(errands(), database_url=database_url)
    case = board.submit({})
    [turn] = claim(board, "first")
    before = case.read().stored.fields
    leap = Route("move", "finished", changes=CaseHash({"result:first": "{}"}))
    assert board.wait(turn.end(leap)) == "illegal_transition"
    assert case.read().stored.fields == before
    assert refusals(case) == [("first", "illegal_transition")]
    expire_leases(board)


def test_a_commit_by_the_agent_of_another_phase(open_checked_board):
    board = open_checked_board(errands())
    case = board.submit({})
    [turn] = claim(board, "first")
    before = case.read().stored.fields
    turn.assignment = replace(turn.assignment, agent="second")
    assert play(board, turn) == "wrong_phase"
    assert case.read().stored.fields == before
    assert refusals(case) == [("second", "wrong_phase")]
    expire_leases(board)


def test_a_claim_in_the_phase_of_another_agent(open_checked_board):
    board = open_checked_board(errands())
    case = board.submit({})
    for partition in board.engine.board.partitions:
        with pytest.raises(Forbidden):
            board.wait(partition.claim("second", [("errand@1", "first")], 10))
    case.expect("first", status="ready")
    board.wait(board.engine.catch_up())
    entries = board.wait(board.engine.database.read(audit.history, [""]))[""]
    logged = [(entry.actor, event["code"]) for entry in entries for event in entry.read_events()]
    assert logged == [("second", "wrong_agent")] * 2


def test_a_tool_outside_the_whitelist(open_checked_board):
    ran = []

    @tool
    async def launch(errand: Errand) -> None:
        ran.append(errand)

    async def overreach(case, tools):
        with pytest.raises(Refused):
            await tools.call(launch, Errand())

    app = errands(overreach)
    app.tools["launch"] = launch
    case = open_checked_board(app).run({}).expect("finished")
    assert (ran, refusals(case)) == ([], [("first", "not_approved")])


@pytest.mark.parametrize("meanwhile", ["unnoticed", "expired", "claimed", "finished", "archived"])
def test_a_commit_on_a_lease_that_has_run_out(open_checked_board, meanwhile):
    board = open_checked_board(errands(nothing))
    case = board.submit({})
    [stalled] = claim(board, "first")
    if meanwhile == "unnoticed":  # no controller has seen it yet
        board.wait(board._move_clock(stalled.assignment.workflow.steps["first"].timeout))
    else:
        expire_leases(board)
    if meanwhile == "claimed":
        claim(board, "first")
    if meanwhile in ("finished", "archived"):
        board.settle()
    if meanwhile == "archived":
        board.wait(board.engine.catch_up())

    def seen():
        return case.phase, case.status, case.read().stored.version

    before = seen()
    assert play(board, stalled) == "lease_lost"
    assert (seen(), refusals(case)) == (before, [("first", "lease_lost")])
    expire_leases(board)
    board.settle()
    assert case.path == ["first", "second", "finished"]


@pytest.mark.parametrize("cancelled", [False, True])
def test_a_stalled_worker_has_no_second_effect(database_url, cancelled):
    with shop_board(database_url=database_url) as board:
        before = ["validation"]
        for agent in ("inventory", "payment", "fulfillment"):
            case = buy(board, agent)
            for earlier in before:
                board.step(earlier)
            [stalled] = claim(board, agent)
            expire_leases(board)
            case.cancel() if cancelled else board.settle()
            left = stock(board)
            assert play(board, stalled) == "lease_lost"
            assert stock(board) == left
            case.expect("cancelled" if cancelled else "confirmation")
            before.append(agent)
        assert stock(board) == (10 if cancelled else 4, 0)
