"""Approvers settle calls through the test kit, the client and the command line."""

import json
from types import SimpleNamespace

import httpx
import pytest

from phaseboard.client import Client
from tests.support.api_server import ADMIN_TOKEN, serving
from tests.support.payout_app import Payout, Receipt, add_discrepancy, payout_app
from tests.support.served_shop import lines, refused

PAYOUTS = ("--workflow", "payout")


@pytest.fixture
def bank(open_board, command, monkeypatch):
    """The payout App's .board, its bank's .tries, and the admin's .client, which commands use."""
    app, tries = payout_app()
    with serving(board := open_board(app)) as client:
        monkeypatch.setenv("PHASEBOARD_URL", client.url)
        monkeypatch.setenv("PHASEBOARD_TOKEN", ADMIN_TOKEN)
        yield SimpleNamespace(board=board, tries=tries, client=client)


def test_the_test_kit_resolves_ends_and_retries(open_board):
    app, tries = payout_app()
    board = open_board(app)
    case = board.run(Payout(trouble="timeout")).expect(reason="outcome_unknown")
    assert [(call["tool"], call["state"]) for call in case.calls] == [("pay", "unknown")]
    case.retry().expect(reason="outcome_unknown")
    case.resolve(True, output=Receipt(number="X"), note="On the statement", by="ann").expect("paid")
    assert (len(tries), case.result(Receipt).number) == (2, "X")
    said = [(e["actor"], e["happened"], e["note"]) for e in case.events("call_resolved")]
    assert said == [("approver", False, None), ("ann", True, "On the statement")]

    board.run(Payout(trouble="undo")).expect(reason="effect_stands").end().expect("dropped")
    tries.clear()
    failed = board.run(Payout(trouble="fail")).retry().expect("failed")
    assert len(tries) == 1
    failed.retry(repeat_calls=True)
    assert len(tries) == 2


def test_a_parked_case_shows_its_call_and_only_an_approver_settles_it(bank):
    case, client = bank.board.run(Payout(trouble="timeout")), bank.client
    [call] = client.case("payout", case.id)["calls"]
    assert (call["key"], call["arguments"]["cents"]) == (bank.tries[0], 2500)
    assert "The bank hung up" in call["cause"]
    with Client(client.url, client.create_token("sam", "submitter")) as sam, refused("forbidden"):
        sam.retry(case.id, workflow="payout")
    for code, said in {
        "output_contract": {"happened": True},
        "invalid_request": {"happened": "no"},
        "nothing_unknown": {"happened": False, "key": "another"},
    }.items():
        with refused(code):
            client.resolve(case.id, workflow="payout", **said)
    with refused("cannot_end"):
        client.end(case.id, workflow="payout")

    said = {"happened": True, "output": {"number": "X"}, "key": call["key"], "workflow": "payout"}
    assert "calls" not in client.resolve(case.id, **said)
    with refused("nothing_unknown"):
        client.resolve(case.id, **said)
    bank.board.settle()
    assert (case.phase, len(bank.tries)) == ("paid", 1)


def test_a_retry_and_an_end_need_no_body(bank):
    failed, standing = (bank.board.run(Payout(trouble=each)) for each in ("fail", "undo"))
    for case, action in (failed, "retry"), (standing, "end"):
        url = f"{bank.client.url}/v1/workflows/payout/cases/{case.id}/{action}"
        answer = httpx.post(
            url, headers={"Authorization": f"Bearer {ADMIN_TOKEN}"}, trust_env=False
        )
        assert answer.status_code == 202
    bank.board.settle()
    assert (failed.read().run, standing.phase, len(bank.tries)) == (2, "dropped", 2)


def test_commands_show_and_settle_calls(bank, shop_command):
    unknown, standing, failed = (
        bank.board.run(Payout(trouble=each)) for each in ("timeout", "undo", "fail")
    )
    assert bank.tries[0] in shop_command("show", unknown.id, *PAYOUTS).out
    shop_command("resolve", unknown.id, *PAYOUTS, status=2)
    assert "has an output" in shop_command("resolve", "1", "--happened", *PAYOUTS, status=1).err
    shop_command("resolve", unknown.id, "--did-not-happen", *PAYOUTS)
    bank.board.settle()
    shop_command("resolve", unknown.id, "--happened", "--output", '{"number": "X"}', *PAYOUTS)
    shop_command("end", standing.id, "--note", "Taken back by hand", *PAYOUTS)
    shop_command("retry", failed.id, "--repeat-calls", *PAYOUTS)
    bank.board.settle()
    assert (unknown.result(Receipt).number, standing.phase, len(bank.tries)) == ("X", "dropped", 5)
    assert "call_resolved pay did not happen" in shop_command("show", unknown.id, *PAYOUTS).out


def test_a_discrepancy_is_listed_and_counted_until_it_is_dismissed(bank, shop_command):
    def metrics():
        return bank.client._http.get("/metrics").text

    add_discrepancy(case := bank.board.run(Payout()))
    [found] = json.loads(shop_command("discrepancies", "--json").out)["discrepancies"]
    assert (found["case_id"], found["code"]) == (case.id, "happened")
    assert found["message"] in shop_command("discrepancies").out
    assert "phaseboard_discrepancies_open 1.0" in metrics()

    shop_command("dismiss", "unheard-of", status=1)
    shop_command("dismiss", found["id"], "--note", "Refunded")
    assert bank.client.discrepancies() == []
    assert "phaseboard_discrepancies_open 0.0" in metrics()
    assert [event["note"] for event in case.events("discrepancy_dismissed")] == ["Refunded"]


def test_orders_have_the_same_routes_and_are_not_resolved_in_bulk(shop, shop_command):
    shop.stock_up(MUG=1)
    shop.buy("o1", lines(MUG=1))
    with refused("nothing_unknown"):
        shop.client.resolve("o1", happened=False)
    with refused("cannot_end"):
        shop.client.end("o1")
    with refused("one_by_one"):
        shop.client.retry_all("outcome_unknown")
    assert "no unknown outcome" in shop_command("resolve", "o1", "--happened", status=1).err
