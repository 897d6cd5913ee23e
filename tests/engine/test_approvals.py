import asyncio
from contextlib import suppress
from datetime import timedelta

import pytest

from phaseboard import PARK, Conflict, Error, Invalid, Violation
from phaseboard.engine.access import Caller
from phaseboard.engine.approvals import decide
from phaseboard.testing import crash_at_every_step
from tests.support.small_app import Sum, payer, small_app


def guarded(**options):
    pay, paid = payer(**options)
    pay.require(lambda args: args.amount > 0)
    pay.authority_gate(lambda args: args.amount < 100 or "Too much.")
    return pay, paid


def test_an_approval_is_logged_with_who_and_why_and_outlasts_a_restart(open_board):
    pay, paid = guarded()
    board = open_board(small_app(pay))
    case = board.run(Sum(amount=500)).expect("work", waiting_on="approval")
    board.restart()
    assert (case.approval["reason"], paid) == ("Too much.", [])
    [decision] = case.approve(by="finance", note="Agreed").expect("ok").events("decision")
    assert (decision["actor"], decision["note"], paid) == ("finance", "Agreed", [500])
    assert board.approvals() == []


def test_the_approved_arguments_run_whatever_the_agent_asks_next(open_board):
    pay, paid = guarded()
    amounts = iter([500, 9000])
    app = small_app(pay, act=lambda case, tools: tools.call_sync(pay, Sum(amount=next(amounts))))
    open_board(app).run(Sum(amount=0)).approve().expect("ok")
    assert paid == [500]


def test_an_edit_runs_once_it_passes_the_contract(open_board):
    pay, paid = guarded(key=["memo"])
    case = open_board(small_app(pay)).run(Sum(amount=500))
    for wrong in ({"amount": -1}, {"amount": "x"}, {"tool": "other"}, {"memo": "another key"}):
        with pytest.raises(Invalid, match="The edit was refused"):
            case.approve(edit=wrong)
    assert len(case.events("refusal")) == 4
    assert case.approve(edit={"amount": 400}).result(Sum).amount == 400
    assert paid == [400]


def test_a_retried_turn_repeats_neither_the_question_nor_the_edited_call(open_board):
    pay, paid = guarded()

    async def act(case, tools):
        result = await tools.call(pay, case.input)
        if case.attempt == 1:
            raise ConnectionError
        return result

    case = open_board(small_app(pay, act=act, attempts=2)).run(Sum(amount=500))
    assert case.approve(edit={"amount": 400}).result(Sum).amount == 400
    assert (paid, len(case.events("approval_requested"))) == ([400], 1)


def test_an_agent_can_neither_swallow_the_wait_nor_get_round_a_rejection(open_board):
    pay, paid = guarded(key=["memo"])
    drafts = iter([Sum(amount=500, memo="a"), Sum(amount=99, memo="b")])

    async def act(case, tools):
        with suppress(BaseException):
            await tools.call(pay, next(drafts))
        return case.input

    case = open_board(small_app(pay, act=act)).run(Sum(amount=0)).expect(waiting_on="approval")
    case.reject(by="finance", note="No").expect("undone", reason="rejected")
    assert (case.reason.message, paid) == ("Rejected by finance: No", [])


def test_after_seven_days_the_case_is_undone_and_the_request_closed(open_board):
    pay, paid = guarded()
    board = open_board(small_app(pay))
    case = board.run(Sum(amount=500))
    request = case.approval["id"]
    board.advance(days=7, minutes=-1)
    case.expect(waiting_on="approval")
    board.advance(minutes=1)
    case.expect("undone", reason="approval_expired")
    with pytest.raises(Conflict, match="expired"):
        board.wait(decide(board.engine, Caller("late", "approver"), request, "approve"))
    assert (paid, board.approvals()) == ([], [])


@pytest.mark.parametrize("ending", ["rejected", "approval_expired"])
def test_with_no_undo_the_case_parks_and_a_retry_asks_again(open_board, ending):
    pay, paid = guarded(approval_expires=timedelta(hours=1))
    board = open_board(small_app(pay, undo=None, on_error=PARK))
    case = board.run(Sum(amount=500))
    case.reject() if ending == "rejected" else board.advance(hours=1)
    case.expect(status="parked", reason=ending).retry().expect(waiting_on="approval")
    assert paid == []
    case.approve().expect("ok")


@pytest.mark.parametrize("ending", ["cancelled", "deadline"])
def test_a_case_that_moves_on_closes_its_request(open_board, ending):
    pay, paid = guarded()
    board = open_board(small_app(pay, deadline=timedelta(days=1)))
    case = board.run(Sum(amount=500))
    case.cancel() if ending == "cancelled" else board.advance(days=1)
    case.expect(status="done", reason=ending)
    assert (paid, board.approvals()) == ([], [])


def test_an_approval_lapses_when_the_facts_change(open_board):
    pay, paid = guarded()
    owed = {"amount": 500}
    pay.check_gate(lambda args: owed)

    async def act(case, tools):
        try:
            return await tools.call(pay, case.input)
        except Violation as refusal:
            return await tools.call(pay, refusal.corrected(case.input))

    case = open_board(small_app(pay, act=act)).run(Sum(amount=500))
    owed["amount"] = 600
    assert case.approve().approval["arguments"]["amount"] == 600
    assert (paid, len(case.events("approval_lapsed"))) == ([], 1)
    case.approve().expect("ok")
    assert paid == [600]


def test_two_calls_at_once_are_asked_about_one_after_the_other(open_board):
    pay, paid = guarded(key=["memo"])

    async def act(case, tools):
        calls = [tools.call(pay, Sum(amount=100 + n, memo=str(n))) for n in range(2)]
        return (await asyncio.gather(*calls))[0]

    board = open_board(small_app(pay, act=act))
    case = board.run(Sum(amount=0))
    for _ in range(2):
        assert len(board.approvals()) == 1
        case.approve()
    case.expect("ok")
    assert sorted(paid) == [100, 101]


def test_nobody_approves_their_own_case(open_board):
    case = open_board(small_app(guarded()[0])).run(Sum(amount=500), by="sales")
    with pytest.raises(Error, match="cannot approve"):
        case.approve(by="sales")


def test_approvers_at_the_same_moment_give_one_decision(open_board, database_url):
    pay, paid = guarded()
    board = open_board(small_app(pay), database_url=database_url)
    case = board.run(Sum(amount=500))
    request, wishes = case.approval["id"], ["approve", "reject"] * 3

    async def race():
        tries = [
            decide(board.engine, Caller(str(n), "approver"), request, w)
            for n, w in enumerate(wishes)
        ]
        return await asyncio.gather(*tries, return_exceptions=True)

    [won] = [answer for answer in board.wait(race()) if not isinstance(answer, Conflict)]
    board.settle()
    assert [event["actor"] for event in case.events("decision")] == [won["decided_by"]]
    assert (case.phase, paid) == (("ok", [500]) if won["decision"] == "approve" else ("undone", []))


def test_no_crash_asks_twice_or_loses_the_answer():
    pay, paid = guarded(idempotent=True)

    def scenario(board):
        paid.clear()
        case = board.run(Sum(amount=500)).approve(edit={"amount": 400}).expect("ok")
        assert set(paid) == {400}
        assert len(case.events("approval_requested", "decision", "tool_call")) == 3

    crash_at_every_step(small_app(pay), scenario)
