"""Erasing a customer leaves none of their data in any store, and all of the shop's books."""

import random
import re
from pathlib import Path

import httpx
import pytest
import sqlalchemy as sa
from pydantic import BaseModel

from phaseboard import PARK, App, Final, Phase, Workflow, tool
from phaseboard.agents.llm import store as model_store
from phaseboard.api.erasure import ErasureRequest, erase
from phaseboard.blackboard import audit, queries
from phaseboard.contracts.errors import NotFound
from phaseboard.engine.access import Caller
from phaseboard.shop.orders.model import Order
from phaseboard.testing import TestBoard
from tests.support.audits import found, sql, verify
from tests.support.promises import check_board, check_system
from tests.support.receiver import Receiver
from tests.support.servers import eventually
from tests.support.shops import order, product
from tests.support.system import System


def personal(who, id, *details):
    """Each personal value holds `who`."""
    return order(id, *details) | {
        "customer": {"id": who, "name": f"Ms {who}", "email": f"{who}@example.com"},
        "ship_to": {"name": f"Ms {who}", "line1": f"1 {who} Street", "city": "Leeds"},
    }


def sell(board, who, id, *details):
    return board.run(Order(**personal(who, id, *details)), id=str(id), workflow="order")


def forget(board, value=None, **more):
    return board.wait(
        erase(board.engine, Caller("dpo", "admin"), ErasureRequest(value=value, **more))
    )


def tables_with(board, word):
    names = sa.inspect(board.engine.database.engine).get_table_names()
    return [name for name in names if word in str(sql(board, f"SELECT * FROM {name}"))]


def files_with(folder, word):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return sorted(path.name for path in files if word.encode() in path.read_bytes())


def test_no_byte_of_the_customer_is_left_in_the_data_folder(tmp_path):
    settings = {
        "payments": "sandbox",
        "approval_limits": "USD=500",
        "webhook_networks": "127.0.0.1",
    }
    with System(tmp_path, **settings).up() as system, Receiver() as receiver:
        client, who = system.client, "zanzibar"
        web = httpx.Client(base_url=system.url, headers={"Authorization": f"Bearer {system.token}"})
        client.put_products([product(on_hand=1000)])
        client.request("POST", "/v1/webhooks", {"url": receiver.url})
        client.submit_order(personal("keepsake", "other"), wait=30)
        client.submit_order(personal(who, "sold"), wait=30)
        client.correct_address("sold", {"line1": f"2 {who} Road", "city": "York"})
        client.ship("sold", id="parcel", carrier="post", tracking=f"TRK-{who}")
        eventually(lambda: client.order("sold")["status"] == "done")
        client.refund("sold", "5.00", id="sorry", reason=f"Ms {who} rang")
        client.submit_order(personal(who, "large", 50), wait=30)
        assert "order/large" in system.run("erase", who, "--yes").stderr

        [approval] = client.approvals()
        client.decide(approval["id"], "reject", note=f"I know {who}")
        client.put_customer(who, blocked=True)
        client.submit_order(personal(who, "blocked"), wait=30)
        table = f"order_id,sku,quantity,customer_id,currency\n9,MUG,{who},{who},USD\n"
        options = {"kind": "orders", "payment": "invoice"}
        upload = web.post("/v1/imports", files={"file": ("o.csv", table)}, data=options).json()
        eventually(lambda: web.get(f"/v1/imports/{upload['id']}").json()["state"] == "done")
        eventually(lambda: who in web.get("/v1/deliveries").text)
        check_system(system)
        books = [web.get(f"/v1/{path}").text for path in ("summary", "exports/payments")]
        assert "25.00" in books[1]
        assert {name.rpartition(".")[2] for name in files_with(system.data, who)} >= {
            "db-wal",
            "aof",
        }

        assert system.run("erase", who).returncode == 1  # it only says what it would do
        assert client.order_detail("sold")["customer"]
        done = system.run("erase", who, "--yes")
        assert (done.returncode, done.stdout) == (0, "Erased the personal data of 4 cases.\n")
        assert files_with(tmp_path, who) == []

        assert client.order_detail("other")["customer"]["id"] == "keepsake"
        nameless = [re.sub(f'"[^"]*{who}[^"]*"', '""', text) for text in books]
        assert nameless == [web.get(f"/v1/{path}").text for path in ("summary", "exports/payments")]
        shown = client.order_detail("sold")
        assert (shown["customer"], shown["ship_to"], shown["money"]["total"]) == (
            None,
            None,
            "25.00",
        )
        assert client.order("large")["reason"]["code"] == "rejected"
        assert client.submit_orders([personal(who, "sold")])[0]["outcome"] == "duplicate"
        assert client.reconcile() == []
        web.post("/sign-in", data={"token": system.token}, headers={"Origin": system.url})
        for id in ("sold", "large", "blocked"):
            assert web.get(f"/cases/order/{id}").status_code == 200
            assert f'"{id}"' in web.get("/v1/exports/orders").text
        assert system.run("show", "large").returncode == 0
        check_system(system)
        assert files_with(tmp_path, who) == []


class Claim(BaseModel):
    patient: str
    phone: int


@tool(key=["patient"])
async def notify(claim: Claim) -> Claim:
    return claim


@notify.authority_gate
async def ask(claim: Claim, call) -> str:
    return f"Ring {claim.patient}?"


def claims():
    phase = Phase("notifying", tools=[notify], result=Claim, edges=["told"], on_error=PARK)
    labels = lambda claim: {"patient": claim.patient, "phone": str(claim.phone)}  # noqa: E731
    app = App(Workflow("claim", input=Claim, labels=labels, phases=[phase, Final("told")]))

    @app.agent("notifying")
    async def notifier(case, tools):
        async def think():
            return f"about {case.input.patient}"

        await tools.remember(case.input.patient, think)
        return await tools.call(notify, case.input)

    return app


def test_any_workflow_is_erased_by_any_label(database_url):
    with TestBoard(claims(), database_url=database_url, partitions=2) as board:
        for id, patient, phone in (("1", "zanzibar", 5550123456), ("1/2", "keepsake", 1)):
            board.run(Claim(patient=patient, phone=phone), id=id).approve(note=patient)
            board.engine.database.transact(model_store.put, f"case:claim/{id}", "x", patient, 0)
        board.wait(board.engine.catch_up())
        everywhere = tables_with(board, "zanzibar")
        assert {"approvals", "audit", "ledger", "cases", "labels", "model_store"} <= {*everywhere}

        assert forget(board, "zanzibar", label="patient")["cases"] == 1
        assert tables_with(board, "zanzibar") == tables_with(board, "5550123456") == []
        assert tables_with(board, "keepsake") == everywhere
        assert check_board(board)["erased"] == 1
        with pytest.raises(NotFound):
            forget(board, "zanzibar", label="patient")


def test_an_erased_order_is_still_found_by_its_reason(stocked_board):
    sell(stocked_board, "ann", 1, 2, "declined")
    forget(stocked_board, "ann")
    [row] = stocked_board.wait(
        stocked_board.engine.search(queries.Search("order", reason="declined"))
    ).items
    assert row.key == "order/1"
    assert "labels" not in tables_with(stocked_board, "ann")


def test_erasing_twice_changes_nothing_more(stocked_board):
    sell(stocked_board, "ann", 1)
    forget(stocked_board, case="order/1")
    once = sql(stocked_board, "SELECT * FROM audit WHERE key = 'order/1' ORDER BY seq")
    forget(stocked_board, case="order/1")
    assert sql(stocked_board, "SELECT * FROM audit WHERE key = 'order/1' ORDER BY seq") == once
    assert (verify(stocked_board).erased_cases, found(stocked_board)) == (1, [])


def test_erasure_is_no_cover_for_tampering(stocked_board):
    for who in ("ann", "bob", "cat", "dan"):
        sell(stocked_board, who, who)
    forget(stocked_board, "ann")

    def rewrite(id):
        first = (
            f"SELECT seq, entries, erased_digest FROM audit WHERE key = 'order/{id}' ORDER BY seq"
        )
        seq, text, original = sql(stocked_board, first)[0]
        original = original or audit.digest(text.encode())
        changed = "entries = replace(entries, 'test', 'else')"
        sql(
            stocked_board,
            f"UPDATE audit SET {changed}, erased_digest = '{original}' WHERE seq = {seq}",
        )
        return seq

    # An erased row is changed. Another is made to look erased, and vouched for through the outbox.
    rows = [rewrite("ann"), rewrite("bob"), rewrite("cat")]
    [(text,)] = sql(stocked_board, f"SELECT entries FROM audit WHERE seq = {rows[1]}")
    forged = {"type": "erased", "vouchers": {str(rows[1]): audit.digest(text.encode())}}
    stocked_board.wait(
        stocked_board.engine.board.write(lambda _, outbox: outbox.note("order/bob", "dpo", forged))
    )
    sql(
        stocked_board,
        "UPDATE cases SET input = replace(input, 'MUG', 'JUG') WHERE key = 'order/dan'",
    )
    expected = [*(("changed", row) for row in rows), ("input_changed", "order/dan")]
    assert found(stocked_board) == expected

    # Nor does a true erasure afterwards make them good.
    for id in ("ann", "bob", "cat", "dan"):
        forget(stocked_board, case=f"order/{id}")
    assert found(stocked_board) == expected


@pytest.mark.parametrize("database_url", [None])
def test_sqlite_keeps_no_stray_copy_in_a_page_that_was_split(stocked_board):
    chance, people = random.Random(3), [f"person{number:03}x" for number in range(40)]
    for _ in range(6):
        orders = [personal(chance.choice(people), chance.random(), 1) for _ in range(100)]
        engine, table = stocked_board.engine, stocked_board.app.workflow("order")
        given = [engine.submission(table, each["id"], Order(**each), "test") for each in orders]
        stocked_board.wait(engine.submit(given))
        stocked_board.settle()
    folder = Path(stocked_board.config.database_url.removeprefix("sqlite:///")).parent
    for who in people[:10]:
        assert forget(stocked_board, who)["notes"] == []
    assert {who: files_with(folder, who) for who in people[:10]} == {who: [] for who in people[:10]}
    assert found(stocked_board) == []
