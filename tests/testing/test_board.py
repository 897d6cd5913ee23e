"""What TestBoard does for a test, beyond running the engine."""

from datetime import timedelta

import pytest

from phaseboard import PARK, Edge, Outage, Wait
from phaseboard.testing import TestBoard, crash_at_every_step
from tests.support.small_app import Sum, payer, small_app


def test_the_kit_skips_backoff_unless_told_not_to_and_leaves_an_outage_waiting(open_board):
    def act(case, tools):
        raise Outage("bank", "Closed.") if case.input.amount else ValueError("oops")

    app = small_app(act=act, attempts=3, backoff=timedelta(minutes=10))
    board = open_board(app)
    assert len(board.run(Sum(amount=0)).expect("bad").events("error")) == 3
    board.run(Sum(amount=1)).expect(waiting_on="retry", reason="bank")
    case = open_board(app, skip_backoff=False).run(Sum(amount=0)).expect(waiting_on="retry")
    with pytest.raises(AssertionError, match=r"(?s)small 1 is waiting on retry in 'work'.*oops"):
        case.expect("ok")


def test_the_kit_names_a_workflow_that_goes_in_circles(open_board, monkeypatch):
    monkeypatch.setattr("phaseboard.testing.board.MAX_ROUNDS", 5)
    edges = [Edge("work", when=bool), "ok"]
    with pytest.raises(AssertionError, match="still move in small@1 'work'"):
        open_board(small_app(act=lambda case, _: case.input, edges=edges)).run(Sum(amount=0))


def test_the_kit_finds_the_crash_that_exposes_a_tool_wrongly_called_idempotent():
    pay, paid = payer(idempotent=True)

    def scenario(board):
        paid.clear()
        board.run(Sum(amount=7))
        assert paid == [7]

    with pytest.raises(AssertionError) as failure:
        crash_at_every_step(small_app(pay), scenario)
    assert "crashed after pay runs for 1" in failure.value.__notes__[0]


def test_the_kit_finds_by_itself_a_lookup_that_overlooks_a_payment():
    pay, _ = payer()
    pay.lookup(lambda args: None)
    with pytest.raises(AssertionError, match="pay took effect 2 times") as failure:
        crash_at_every_step(small_app(pay), lambda board: board.run(Sum(amount=7)))
    assert "crashed after pay runs for 1" in failure.value.__notes__[0]


def test_the_kit_meets_each_timer_after_a_crash(monkeypatch):
    pay, _ = payer(idempotent=True)

    async def act(case, tools):
        if case.now - case.entered_at < timedelta(hours=1):
            raise Wait("noon", 3600)
        await tools.call(pay, case.input)
        raise Wait("ever")

    app = small_app(pay, act=act, deadline=timedelta(days=1), on_error=PARK, on_deadline="bad")
    endings, close = set(), TestBoard.close

    def note_ending(board):
        case = board.case("1")
        endings.add((case.status, case.reason.code, len(case.events("tool_call"))))
        close(board)

    monkeypatch.setattr(TestBoard, "close", note_ending)
    steps = crash_at_every_step(app, lambda board: board.run(Sum(amount=7)))
    assert "after pay runs for 1" in steps
    # The agents may stay down until the deadline, before the payment or after it.
    assert {("parked", "effect_stands", 1), ("done", "deadline", 0)} <= endings


def test_the_kit_skips_ahead_to_a_paced_call(open_board):
    pay, paid = payer(per_second=0.01)
    board = open_board(small_app(pay))
    for amount in (1, 2):
        board.run(Sum(amount=amount)).expect("ok")
    assert paid == [1, 2]


def test_the_kit_says_when_its_board_is_closed():
    with TestBoard(small_app(payer()[0])) as board:
        case = board.run(Sum(amount=1))
    with pytest.raises(RuntimeError, match="is closed"):
        case.expect("ok")


def test_a_claim_that_finds_nothing_is_no_step_to_crash_at():
    pay, _ = payer(idempotent=True)
    steps = crash_at_every_step(small_app(pay), lambda board: board.run(Sum(amount=7)))
    assert len([step for step in steps if "claim" in step]) == 1
