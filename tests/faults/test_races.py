"""Real workers and controllers side by side on one event loop, and crashes at every step."""

import random
from collections import Counter
from dataclasses import replace
from functools import partial

import pytest

from phaseboard import Conflict
from phaseboard.agents.processes import run_agent, run_controller
from phaseboard.contracts.errors import Overloaded
from phaseboard.engine.access import Caller
from phaseboard.engine.interventions import cancel_case
from phaseboard.testing import crash_at_every_step
from tests.support.board_faults import (
    claim,
    expire_leases,
    partition_of,
    play,
    raw,
    running,
    upkeep,
)
from tests.support.promises import Told, check_board
from tests.support.servers import eventually
from tests.support.shops import buy, shop_app, shop_board, stock, stock_up
from tests.support.system import ORDER_AGENTS


def staff(board, controllers=2):
    """Two of each agent, every one with an engine and connections of its own."""
    agents = [partial(run_agent, board.app, board.config, name) for name in ORDER_AGENTS * 2]
    return running(
        board, *agents, *[partial(run_controller, board.app, board.config)] * controllers
    )


def all_done(board):
    counts = board.wait(board.engine.sums("order")).counts
    return all(status == "done" for _, status in counts)


def test_two_hundred_buyers_racing_for_fifty_units_make_fifty_sales(database_url):
    with shop_board(on_hand=50, database_url=database_url) as board, staff(board):
        for number in range(200):
            buy(board, number, 1)
        eventually(lambda: all_done(board), interval=0.1)
        seen = check_board(board)
        assert (seen["confirmation"], seen["failed"], seen["charges"]) == (50, 150, 50)
        assert stock(board) == (0, 0)


def test_a_cancel_that_races_the_agents_wins_or_loses_whole(database_url):
    told, pick = Told(), random.Random(1)
    with shop_board(on_hand=200, database_url=database_url) as board, staff(board):
        for number in range(60):
            buy(board, number, 1, pick.choice(["ok", "ok", "lost_reply", "declined"]))
            target = str(max(0, number - pick.randrange(4)))
            try:
                board.wait(
                    cancel_case(board.engine, Caller("customer", "submitter"), "order", target)
                )
                told.cancelled.add(target)
            except Conflict:
                assert target not in told.cancelled
        eventually(lambda: all_done(board), interval=0.1)
        seen = check_board(board, told)
        assert seen["cancelled"] == len(told.cancelled)
        assert stock(board) == (200 - seen["confirmation"], 0)


@pytest.mark.parametrize("working", [False, True])
def test_a_cancel_at_each_moment_keeps_no_money_and_no_stock(working):
    with shop_board() as board:
        for steps, agent in enumerate(ORDER_AGENTS):
            case = buy(board, agent)
            for earlier in ORDER_AGENTS[:steps]:
                board.step(earlier)
            turns = claim(board, agent) if working else []
            board.wait(cancel_case(board.engine, Caller("customer", "submitter"), "order", case.id))
            assert [play(board, turn) for turn in turns] == ["committed"] * working
            board.settle()
            case.expect("cancelled", reason="cancelled")
            assert stock(board) == (10, 0)
        shipped = buy(board, "shipped")
        board.settle()
        with pytest.raises(Conflict):
            shipped.cancel()


def test_a_declined_card_frees_its_stock_and_a_lost_reply_charges_once(database_url):
    with shop_board(database_url=database_url) as board:
        declined, lost = buy(board, 1, 3, "declined"), buy(board, 2, 2, "lost_reply")
        board.settle()
        declined.expect("failed", reason="declined")
        lost.expect("confirmation")
        assert (stock(board), check_board(board)["charges"]) == ((8, 0), 1)


def test_a_crash_at_any_step_ends_the_same():
    def scenario(board):
        stock_up(board)
        case = buy(board, 1)
        board.settle()
        assert len(case.expect("confirmation").path) == 5
        seen = check_board(board)
        assert (seen["charges"], seen["shipments"], stock(board)) == (1, 1, (8, 0))

    crash_at_every_step(shop_app(), scenario)


def test_a_case_that_kills_its_worker_is_parked_without_its_neighbours():
    with shop_board(on_hand=40, partitions=1) as board:
        good = [buy(board, number, 1) for number in range(20)]
        killer = buy(board, "killer", 1)
        good += [buy(board, number, 1) for number in range(20, 40)]
        claims = Counter()
        while turns := claim(board, "validation"):
            claims.update(turn.case.id for turn in turns)
            if all(turn.case.id != "killer" for turn in turns):
                for turn in turns:
                    play(board, turn)
            expire_leases(board)
        board.settle()
        killer.expect("validating", status="parked", reason="crashed")
        assert {case.phase for case in good} == {"confirmation"}
        assert claims["killer"] <= 5


@pytest.mark.parametrize("damage", [b'{"id": "1", "curr', b"\xff\xfe", b""])
def test_a_case_that_cannot_be_read_is_parked_at_first_sight(damage):
    with shop_board(partitions=1) as board:
        damaged, good = buy(board, 1), buy(board, 2)
        with raw(board) as link:
            link.hset(f"{partition_of(board, damaged).link.prefix}case:order/1", "input", damage)
        board.settle()
        damaged.expect("validating", status="parked", reason="unreadable")
        good.expect("confirmation")


def test_a_stopped_controller_leads_to_back_pressure_and_loses_no_event():
    with shop_board(on_hand=1000) as board:
        board.config = replace(board.config, backlog_limit=60)
        board.restart()
        with raw(board) as link:
            idle = link.dbsize()
            for number in range(60):
                buy(board, number, 1, None)
            board.settle()
            with pytest.raises(Overloaded, match="the controller"):
                buy(board, "refused", 1, None)
            with running(board, partial(run_controller, board.app, board.config)):
                eventually(lambda: not link.keys("*:case:*"))
            streams = link.scan_iter(_type="stream")
            assert sum(link.xlen(stream) for stream in streams) == 0
            assert len([key for key in link.scan_iter() if b":receipt:" not in key]) < idle + 20
        buy(board, "refused", 1, None)
        board.settle()
        assert check_board(board)["transition"] == 61 * 5


def test_a_full_redis_refuses_orders_and_still_drains():
    with shop_board(on_hand=1000) as board, raw(board) as link:
        link.config_set("maxmemory", int(link.info("memory")["used_memory"] / 0.7) + 150_000)
        accepted = []
        with pytest.raises(Overloaded, match="too little memory"):
            while True:
                accepted.append(buy(board, len(accepted), 1, None).id)
        link.config_set("maxmemory", 1)
        board.settle()
        assert accepted
        assert check_board(board, Told(set(accepted)))["confirmation"] == len(accepted)
        link.config_set("maxmemory", 0)
        case = buy(board, "later")
        upkeep(board)
        board.settle()
        case.expect("confirmation")
