"""Approvals and agents in the order workflow."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from phaseboard import Conflict, Error, Invalid
from phaseboard.agents.worker import Worker
from phaseboard.client import Client
from phaseboard.engine.access import Caller
from phaseboard.engine.approvals import decide
from phaseboard.shop.inventory import catalog
from phaseboard.shop.validation.agent import validate
from phaseboard.testing import crash_at_every_step
from tests.support.promises import check_board, check_system
from tests.support.servers import eventually
from tests.support.shops import buy, order, shop_app, shop_board, stock, stock_up
from tests.support.system import System


def charges(case):
    calls = case.events("tool_call")
    return [call["output"]["charged_minor"] for call in calls if call["tool"] == "charge_card"]


def test_wrong_and_repeated_decisions_leave_one_approval_and_one_charge():
    with shop_board(on_hand=50) as board:
        case = buy(board, 1, 48)
        board.settle()
        request = case.approval["id"]
        for edit in ({"amount_minor": 1}, {"tool": "reverse_payment"}, {"method": "invoice"}):
            with pytest.raises(Invalid, match="The edit was refused"):
                case.approve(edit=edit)
            board.settle()
            assert (case.approval["id"], stock(board)) == (request, (50, 48))
            assert check_board(board)["charges"] == 0
        assert "amount_minor must be 60000, not 1" in case.events("refusal")[0]["message"]

        case.approve().expect("confirmation")
        with pytest.raises(Conflict, match="already approved"):
            board.wait(decide(board.engine, Caller("second", "approver"), request, "approve"))
        assert len(case.events("approval_requested")) == len(case.events("decision")) == 1
        assert (charges(case), stock(board)) == ([60000], (2, 0))


def test_every_crash_ends_in_one_charge_and_one_shipment():
    def scenario(board):
        stock_up(board)
        case = buy(board, 1)
        board.settle()
        path = ["validating", "inventory_check", "payment_processing", "fulfillment"]
        assert case.path == [*path, "confirmation"], case.story()
        seen = check_board(board)
        assert (seen["charges"], seen["shipments"]) == (1, 1)
        assert (charges(case), stock(board)) == ([2500], (8, 0))

    steps = crash_at_every_step(shop_app, scenario)
    for name in ("reserve_stock", "charge_card", "ship_order"):
        assert f"after {name} runs for 1" in steps


def test_no_agent_acts_on_an_order_while_its_validation_is_slow(monkeypatch):
    verdict_due = asyncio.Event()

    async def slow(case, tools):
        await verdict_due.wait()
        return await validate(case, tools)

    monkeypatch.setattr("phaseboard.shop.app.validate", slow)
    with shop_board() as board:
        board.wait(board.engine.board.write(catalog.block_customer, "c7", True, "test"))
        case = board.submit(order(1) | {"customer": {"id": "c7"}}, id="1", workflow="order")
        turn = asyncio.run_coroutine_threadsafe(
            Worker(board.engine, "validation").step(), board.loop
        )
        eventually(lambda: case.status == "working")
        for _ in range(5):
            assert not any(board.step(name) for name in board.app.agent_names)
            assert stock(board) == (10, 0)
        board.loop.call_soon_threadsafe(verdict_due.set)
        assert turn.result() == 1
        case.expect("failed", reason="blocked_customer")
        types = [event["type"] for event in case.events()]
        assert types == ["submitted", "transition", "refusal", "transition"]
        assert (check_board(board)["charges"], stock(board)) == (0, (10, 0))


def decide_together(system, request, decision):
    """Two approvers answer at once. Returns the one whose answer counted."""
    together = threading.Barrier(2)

    def answer(name):
        with Client(system.url, system.client.create_token(name, "approver")) as own:
            together.wait(30)
            try:
                return own.decide(request["id"], decision)["decided_by"]
            except Conflict:
                return None

    with ThreadPoolExecutor(2) as pool:
        [winner] = filter(None, pool.map(answer, [f"{decision}-1", f"{decision}-2"]))
    return winner


def test_one_invoice_of_a_real_day_waits_for_a_person(tmp_path, shared_data):
    day = shared_data / "online-retail/2011-12-09.csv"
    with System(tmp_path, shipping="auto").up() as system:
        system.run("draft", "products", day, "all.csv", "--currency", "GBP")
        assert system.run("import", "products", "all.csv").returncode == 0
        system.run("import", "orders", day, "--currency", "GBP", "--payment", "invoice", "--wait")
        client = system.client
        [request] = client.approvals()
        assert (request["case_id"], client.order("581483")["total"]) == ("581483", "168469.60")
        assert client.summary()["phases"]["confirmation"] == 43
        before = client.stock("23843")
        assert before["reserved"] == 80995

        rejecter = decide_together(system, request, "reject")
        eventually(lambda: client.order("581483")["current_phase"] == "failed")
        assert client.stock("23843")["available"] == before["on_hand"]

        client.retry("581483")
        [request] = eventually(client.approvals)
        system.stop("up")
        system.up()
        assert client.approvals() == [request]
        for nonsense in ("maybe", ""):
            with pytest.raises(Error, match="decision"):
                client.decide(request["id"], nonsense)
        approver = decide_together(system, request, "approve")
        eventually(lambda: client.order("581483")["current_phase"] == "confirmation")
        deciders = [e["actor"] for e in client.events("581483") if e["type"] == "decision"]
        assert deciders == [rejecter, approver]
        after = client.stock("23843")
        assert (after["on_hand"], after["reserved"]) == (before["on_hand"] - 80995, 0)
        check_system(system)

        drafted = system.run("draft", "contract", "record_payment")
        assert '"maximum": 16846960' in drafted.stdout, drafted.stderr
