"""Cancels and signals, as an App's hooks and agents meet them."""

import pytest

from phaseboard import Conflict, Wait
from phaseboard.engine import interventions
from phaseboard.engine.access import Caller
from tests.support.board_faults import lose_redis, unheard, upkeep
from tests.support.small_app import Sum, small_app


async def waits(case, tools):
    if not case.signal("go"):
        raise Wait("go")
    return Sum(amount=0, memo=" ".join(case.signals("go")))


def test_signals_under_one_name_are_all_kept_in_order(open_board):
    board, words = open_board(small_app(act=waits)), [f"w{number}" for number in range(12)]
    case = board.run(Sum(amount=1))
    for word in words:
        sender = Caller("shop", "submitter")
        board.wait(interventions.signal_case(board.engine, sender, "small", "1", "go", word))
    assert [event["payload"] for event in case.events("signal")] == words
    lose_redis(board)
    upkeep(board)
    board.settle()
    assert case.result(Sum).memo.split() == words


def test_a_signal_that_an_outage_held_up_is_not_overtaken(open_board):
    board = open_board(small_app(act=waits))
    case = board.run(Sum(amount=1))
    with unheard(board, "signal"):
        case.signal("go", "first")
    assert case.signal("go", "second").result(Sum).memo == "first second"


def test_a_case_takes_only_so_many_signals_that_nobody_handles(open_board, monkeypatch):
    async def deaf(case, tools):
        raise Wait("go")

    monkeypatch.setattr(interventions, "MAX_UNHANDLED_BYTES", 1000)
    case = open_board(small_app(act=deaf)).run(Sum(amount=1)).signal("go", "x" * 500)
    with pytest.raises(Conflict, match="no phase has handled"):
        case.signal("go", "x" * 500)


def test_each_cancel_guard_has_its_say(open_board):
    app, asked = small_app(act=waits), []
    for name in ("first", "second"):
        app.before_cancel(app.workflow("small"), lambda *_, name=name: asked.append(name))
    open_board(app).run(Sum(amount=1)).cancel().expect("undone")
    assert asked == ["first", "second"]


def test_a_cancel_guard_does_not_stand_in_for_an_undo_edge(open_board):
    app = small_app(act=waits, undo=None)
    app.before_cancel(app.workflow("small"), lambda *_: None)
    with pytest.raises(Conflict, match="cannot be cancelled"):
        open_board(app).run(Sum(amount=1)).cancel()
