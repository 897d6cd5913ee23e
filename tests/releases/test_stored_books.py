"""What a release booked stays as booked, and its orders can be credited to the cent."""

import json
import shutil
from datetime import date
from decimal import Decimal

import pytest

from tests.support.audits import another_database
from tests.support.served_shop import ServedShop, lines
from tests.support.servers import eventually
from tests.support.system import System

SETTINGS = {
    "payments": "sandbox",
    "partitions": 1,
    "timezone": "Pacific/Auckland",
    "approval_limits": "USD=500,JPY=9999",
    "volume_discount": "10%>1000",
}
CARD, INVOICE, PREPAID = (
    {"method": "card", "token": "ok"},
    {"method": "invoice"},
    {"method": "prepaid"},
)
TEA = {"sku": "TEA", "quantity": 3, "unit_price": "3.33", "discount": "1.00"}
CUSTOMER = {
    "customer": {"id": "c7", "name": "Cafe"},
    "ship_to": {"line1": "1 Quay", "country": "NZ"},
}
ORDERS = {
    "catalog": (CARD, lines(MUG=2, CAP=1), {"tax": 20, "shipping": 10, "discount": 3} | CUSTOMER),
    "included": (
        INVOICE,
        [*lines(MUG=1), TEA],
        {"tax": "4.10", "taxes_included": True, "shipping": 2},
    ),
    "uneven": (CARD, lines(CAP=1), {"tax": 20, "shipping": 10}),
    "yen": (PREPAID, [TEA | {"unit_price": 333, "discount": 0}], {"currency": "JPY", "tax": 80}),
    "free": (CARD, [TEA | {"unit_price": 0, "discount": 0}], {}),
    "partly": (CARD, lines(MUG=3), {"shipping": 5}),
    "cancelled": (CARD, lines(MUG=1, CAP=1), {"tax": 7}),
    "revised": (PREPAID, lines(MUG=10), {}),
    "volume": (PREPAID, [*lines(CAP=12), TEA], {"tax": 99}),
    "owed": (INVOICE, lines(MUG=2), {}),
    "declined": (CARD | {"token": "declined"}, lines(MUG=1), {"tax": 1, "shipping": 1}),
    "history": (
        INVOICE,
        lines(MUG=1),
        {"source_status": "shipped", "placed_at": "2025-10-31T12:00Z"},
    ),
    "large": (INVOICE, lines(CAP=6), {}),
}
MONEY = ("net", "tax", "shipping", "total")


def exported(client, kind, **days):
    text = b"".join(client.export(kind, format="jsonl", **days))
    return [json.loads(line) for line in text.splitlines()]


def at_rest(client):
    def is_still():
        counts = (
            client.summary(name)["statuses"]
            for name in (None, "order_refund", "order_return", "order_rest")
        )
        return not any({"ready", "working"} & statuses.keys() for statuses in counts)

    eventually(lambda: is_still() and is_still())


def sell(client):
    shop = ServedShop(None, client)
    shop.stock_up("12.50", MUG=99, TEA=99)
    shop.stock_up("100.00", CAP=99)
    for id, (payment, wanted, more) in ORDERS.items():
        order = {"id": id, "currency": "USD", "lines": wanted, "payment": payment}
        client.submit_order(order | more, wait=30)
    client.decide(client.approvals()[0]["id"], "approve")
    at_rest(client)
    for id in ("catalog", "included", "uneven", "yen", "free", "volume"):
        client.ship(id, id="all")
    client.ship("partly", id="one", lines=lines(MUG=1))
    client.cancel_rest("partly", id="rest")
    client.take_return("catalog", lines(MUG=1), id="1")
    client.take_return("volume", lines(CAP=5), id="1")
    for id in ("included", "uneven", "yen", "cancelled", "revised"):
        client.refund(id, 5, id="goodwill")
    client.take_return("uneven", id="all")
    client.refund("large", 501, id="waits")
    at_rest(client)
    client.cancel("cancelled")
    client.revise("revised", lines(MUG=9), id="revision")
    client.put_product("CAP", name="Cap", price="1.00", currency="USD")
    at_rest(client)


@pytest.fixture(scope="session")
def booked(release, tmp_path_factory):
    """A folder with the release's data and backup, and what the release exported of it."""
    folder = tmp_path_factory.mktemp("booked")
    with System(folder, env=release.env, **SETTINGS).up() as old:
        sell(old.client)
        exports = {kind: exported(old.client, kind) for kind in ("payments", "orders")}
        assert old.run("backup", "shop.backup").returncode == 0
        assert old.stop("up") == 0
    assert {row["kind"] for row in exports["payments"]} == {
        "sale",
        "refund",
        "return",
        "rest",
        "reversal",
    }
    return folder, exports


def require_as_booked(client, exports):
    for kind, before in exports.items():
        rows = [{name: row[name] for name in before[0]} for row in exported(client, kind)]
        assert sorted(rows, key=str) == sorted(before, key=str)


def test_the_books_are_the_same_after_the_upgrade_and_go_on(booked, tmp_path):
    folder, exports = booked
    shutil.copytree(folder / "data", tmp_path / "data")
    with System(tmp_path, **SETTINGS).up() as new:
        client = new.client
        require_as_booked(client, exports)
        assert (client.reconcile(), list(client.receivables())) == ([], [])
        assert {each["month"]: each["state"] for each in client.months()}["2025-11"] == "closed"
        sold = [row for row in exported(client, "lines") if row["order_id"] == "catalog"][:3]
        assert [(row["sku"], row["total"], row["country"]) for row in sold] == [
            *(("MUG", "28.40", "NZ"), ("CAP", "113.60", "NZ"), (None, "10.00", "NZ"))
        ]

        late = {"id": "late", "currency": "USD", "lines": lines(MUG=1), "payment": PREPAID}
        client.submit_order(late | {"placed_at": "2025-11-05T12:00Z"}, wait=30)
        assert len(exported(client, "payments", until=date(2025, 11, 30))) == 1
        assert client.refund("included", 5, id="goodwill")["state"] == "paid"
        assert client.take_return("catalog", lines(MUG=1), id="2")["amount"] == "14.20"
        assert client.take_return("free", id="1")["amount"] == "0.00"
        assert client.receive_payment("owed", 5, id="bank-1")["owed"] is None
        client.revise("owed", lines(MUG=3), id="owed-r", wait=30)
        client.decide(client.approvals()[0]["id"], "approve")
        at_rest(client)
        assert list(client.receivables()) == []
        for order in client.orders():
            money = client.order_detail(order["id"])["money"]
            if float(money["refundable"]):
                client.refund(order["id"], money["refundable"], id="the rest")
        at_rest(client)
        client.decide(client.approvals()[0]["id"], "approve")
        at_rest(client)
        rows = exported(client, "payments")
        for order in client.orders():
            theirs = [row for row in rows if row["order_id"] == order["id"]]
            assert [sum(Decimal(row[name]) for row in theirs) for name in MONEY] == [0] * 4, theirs
        assert client.reconcile() == []


def test_a_backup_gives_the_same_books_on_postgres(booked, postgres_server, request, tmp_path):
    folder, exports = booked
    database = {"database_url": another_database(request, "postgres")}
    with System(tmp_path, cwd=folder, **SETTINGS, **database) as new:
        done = new.run("restore", "shop.backup", **database, **SETTINGS)
        assert done.returncode == 0, done.stdout + done.stderr
        require_as_booked(new.up().client, exports)
