"""What must not run again after a restore or an erasure."""

import pytest

from phaseboard import tool
from phaseboard.api.erasure import ErasureRequest, erase
from phaseboard.contracts.errors import Conflict
from phaseboard.engine.access import Caller
from phaseboard.testing import TestBoard
from tests.support.audits import back_up, found, restore, restored_board
from tests.support.errand_app import Errand, errands
from tests.support.shops import buy
from tests.support.small_app import Sum, small_app
from tests.support.small_bank import Bank


def test_a_tool_that_must_not_repeat_waits_for_a_person(tmp_path):
    sent = []

    @tool
    async def send(errand: Errand) -> None:
        sent.append(errand.what)

    async def first(case, tools):
        await tools.call(send, case.input)

    with TestBoard(errands(first, tools=[send])) as board:
        board.submit(Errand(what="old"), id="old")
        file = back_up(board, tmp_path / "backup")
        board.settle()
    with restored_board(errands(first, tools=[send]), restore(file, tmp_path / "d")) as board:
        board.run(Errand(what="new"), id="new").expect("finished")
        old = board.case("old").expect("first", status="parked", reason="outcome_unknown")
        assert sent == ["old", "new"]
        old.retry().expect("finished")
        assert (sent, found(board)) == (["old", "new", "old"], [])


def test_a_cancel_and_a_retry_do_not_get_round_the_doubt_of_a_restore(tmp_path):
    bank = Bank(lookup=True)
    with TestBoard(small_app(bank.pay)) as board:
        board.submit(Sum(amount=7))
        file = back_up(board, tmp_path / "backup")
        board.settle()
    with TestBoard(small_app(bank.pay), database_url=restore(file, tmp_path / "d")) as board:
        board.case("1").cancel().expect("undone").retry().expect(reason="outcome_unknown")
        assert bank.amounts == [7]


def test_an_erased_order_cannot_run_again(stocked_board):
    case = buy(stocked_board, 1, token="declined")
    stocked_board.settle()
    stocked_board.wait(
        erase(stocked_board.engine, Caller("test", "admin"), ErasureRequest(case="order/1"))
    )
    with pytest.raises(Conflict, match="erased"):
        case.retry()
