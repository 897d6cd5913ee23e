"""Redis loses all of its data, or all since some moment, as in a failover."""

from datetime import timedelta

import pytest

from phaseboard.engine.access import Caller
from phaseboard.engine.approvals import decide
from phaseboard.engine.interventions import cancel_case
from phaseboard.shop.inventory import catalog
from tests.support.board_faults import (
    copy_redis,
    lose_redis,
    partition_of,
    pass_time,
    raw,
    unheard,
    upkeep,
)
from tests.support.promises import check_board
from tests.support.shops import buy, shop_board, stock

AGENTS = ("validation", "inventory", "payment", "fulfillment")


def steps(board, agents):
    for agent in agents:
        board.step(agent)


def spans(last):
    """Each pair of how many steps Redis keeps, and how many were really taken."""
    return [(kept, taken) for taken in range(last + 1) for kept in range(taken + 1)]


def fall_back(board, kept, taken, loss):
    steps(board, AGENTS[:kept])
    if loss != "unnoticed":
        board.wait(board.engine.catch_up())
    copy = None if loss == "all" else copy_redis(board)
    steps(board, AGENTS[kept:taken])
    if loss == "archived":
        board.wait(board.engine.catch_up())
    return lambda: lose_redis(board, copy)


@pytest.mark.parametrize("loss", ["all", "archived", "unnoticed"])
def test_an_order_is_charged_and_shipped_once_whatever_steps_are_lost(database_url, loss):
    with shop_board(on_hand=100, database_url=database_url) as board:
        for kept, taken in spans(4):
            case = buy(board, f"{kept}-{taken}")
            fall_back(board, kept, taken, loss)()
            upkeep(board)
            board.settle()
            case.expect("confirmation")
        seen = check_board(board)
        assert (seen["charges"], seen["shipments"], stock(board)) == (15, 15, (70, 0))
        assert bool(seen["board_lost"]) == (loss != "unnoticed")


@pytest.mark.parametrize("loss", ["all", "unnoticed"])
@pytest.mark.parametrize("cancel_first", [True, False])
def test_a_cancel_undoes_the_steps_that_redis_forgot(loss, cancel_first):
    with shop_board() as board:
        for kept, taken in spans(3):
            case = buy(board, f"{kept}-{taken}")
            lose = fall_back(board, kept, taken, loss)
            if not cancel_first:
                lose()
            board.wait(cancel_case(board.engine, Caller("customer", "submitter"), "order", case.id))
            if cancel_first:
                lose()
            upkeep(board)
            board.settle()
            case.expect("cancelled")
            assert stock(board) == (10, 0)
            assert len(case.events("cancel_requested")) == 1


def test_a_shipped_order_does_not_fail_when_it_is_validated_again():
    with shop_board() as board:
        given = {"id": "1", "currency": "USD", "customer": {"id": "c7"}}
        given |= {"lines": [{"sku": "MUG", "quantity": 2}], "payment": {"method": "invoice"}}
        case = board.run(given, id="1", workflow="order")
        board.wait(board.engine.board.write(catalog.block_customer, "c7", True, "test"))
        lose_redis(board)
        upkeep(board)
        board.settle()
        case.expect("confirmation")


def test_waiting_and_parked_orders_and_their_approvals_are_rebuilt(database_url):
    with shop_board(on_hand=100, database_url=database_url) as board:
        approved, undecided = buy(board, "approved", 41), buy(board, "undecided", 41)
        prepaid = {"id": "paid", "currency": "USD", "payment": {"method": "prepaid"}}
        prepaid["lines"] = [{"sku": "NONE", "quantity": 1}]
        parked = board.run(prepaid, id="paid", workflow="order").expect(status="parked")
        request = undecided.approval["id"]
        approved.approve()
        lose_redis(board)
        upkeep(board)
        board.settle()
        approved.expect("confirmation")
        assert len(approved.events("decision")) == 1
        parked.expect("validating", status="parked", reason="unknown_sku")
        assert undecided.approval["id"] == request
        undecided.approve().expect("confirmation")


def test_an_approval_given_in_time_counts_however_late_the_board_hears_of_it():
    with shop_board(on_hand=100) as board:
        case = buy(board, 1, 41)
        board.settle()
        request, person = case.approval["id"], Caller("ann", "approver")
        with unheard(board, "signal"):
            board.wait(decide(board.engine, person, request, "approve"))
        pass_time(board, timedelta(days=400))
        board.settle()
        upkeep(board)
        board.settle()
        case.expect("confirmation")


def test_one_case_that_vanishes_is_placed_again():
    with shop_board() as board:
        case = buy(board, 1)
        steps(board, AGENTS[:2])
        board.wait(board.engine.catch_up())
        with raw(board) as link:
            assert link.delete(f"{partition_of(board, case).link.prefix}case:order/1")
        upkeep(board)
        board.settle()
        assert len(case.expect("confirmation").events("rebuilt")) == 1


def test_finished_orders_stay_finished_on_a_replica_that_never_saw_them_end():
    with shop_board() as board:
        case = buy(board, 1)
        copy = copy_redis(board)
        board.settle()
        before = case.events()
        lose_redis(board, copy)
        board.settle()  # agents work on the stale board before the controller notices
        upkeep(board)
        board.settle()
        assert case.events() == before
        assert stock(board) == (8, 0)
