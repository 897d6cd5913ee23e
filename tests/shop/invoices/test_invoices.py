import json
from datetime import UTC, date, datetime

from tests.support.served_shop import at_once, lines, refused

NOW = datetime(2030, 3, 5, 12, tzinfo=UTC)
CAFE, SHOP = {"id": "c1", "name": "Corner Cafe"}, {"email": "buy@example.com", "name": "Quay Gifts"}


def invoice(**terms):
    return {"payment": {"method": "invoice", **terms}}


def owed(shop, **filters):
    shop.board.settle()
    return [(each["id"], each["owed"]) for each in shop.client.receivables(**filters)]


def test_an_invoice_is_owed_until_it_is_paid_in_full(open_shop, database_url):
    shop = open_shop(database_url, now=NOW)
    shop.stock_up(MUG=9)
    shop.buy("A", lines(MUG=3), "invoice")
    shop.buy("card", lines(MUG=1))
    answers = at_once(*[lambda: shop.client.receive_payment("A", 12, id="bank-1")] * 3)
    assert [(each["received"], each["owed"]) for each in answers] == [("12.00", "18.00")] * 3
    shop.client.refund("A", 3, id="chipped")
    assert owed(shop) == [("A", "15.00")]
    for code, id, amount, more in [
        ("id_taken", "A", 13, {"id": "bank-1"}),
        ("beyond_invoice", "A", "15.01", {}),
        ("beyond_invoice", "A", "-12.01", {}),
        ("too_many_decimals", "A", "0.001", {}),
        ("invalid_request", "A", 0, {}),
        ("invalid_request", "A", 1, {"received_on": date(2030, 3, 6)}),
        ("invalid_request", "A", 1, {"received_on": date(2029, 3, 3)}),
        ("not_invoiced", "card", 1, {}),
    ]:
        with refused(code):
            shop.client.receive_payment(id, amount, **{"id": "bank-2"} | more)
    shop.client.receive_payment("A", 15, id="bank-2", received_on=date(2030, 3, 2))
    assert owed(shop) == []
    came = [(row["date"][:10], row["id"], row["amount"]) for row in shop.export("received")]
    assert came == [("2030-03-02", "bank-2", "15.00"), ("2030-03-05", "bank-1", "12.00")]
    assert [row["total"] for row in shop.export("payments")] == ["30.00", "-3.00", "10.00"]


def test_who_owes_what_and_since_when(open_shop, database_url, shop_command):
    shop = open_shop(database_url, now=NOW, invoice_days=14)
    shop.stock_up(MUG=99)
    shop.buy("A", lines(MUG=1), customer=CAFE, **invoice())
    shop.buy(
        "B", lines(MUG=2), customer=CAFE, placed_at="2030-01-10T09:00Z", **invoice(terms_days=30)
    )
    shop.buy("C", lines(MUG=5), customer=SHOP, **invoice(due_on="2030-06-01", gift_card=10))
    listed = shop.client.request("GET", "/v1/receivables", params={"limit": 2})
    rest = shop.client.request("GET", "/v1/receivables", params={"cursor": listed["next"]})
    columns = ("id", "owed", "invoiced_on", "due_on", "days_overdue")
    assert [tuple(map(each.get, columns)) for each in listed["orders"] + rest["orders"]] == [
        ("B", "20.00", "2030-01-10", "2030-02-09", 24),
        ("A", "10.00", "2030-03-05", "2030-03-19", 0),
        ("C", "40.00", "2030-03-05", "2030-06-01", 0),
    ]
    assert owed(shop, standing="overdue") == [("B", "20.00")]
    assert (
        owed(shop, customer="quay gifts")
        == owed(shop, customer="BUY@example.com")
        == [("C", "40.00")]
    )
    columns = ("customer_name", "invoices", "owed", "overdue", "since")
    assert [tuple(map(each.get, columns)) for each in shop.client.debts()["customers"]] == [
        ("Quay Gifts", 1, "40.00", "0.00", "2030-03-05"),
        ("Corner Cafe", 2, "30.00", "20.00", "2030-01-10"),
    ]
    assert "70.00 USD is owed on 3 invoices, and 20.00" in shop_command("receivables").out
    assert "15.00 is owed" in shop_command("payment", "B", "5", "--id", "bank-1").out
    [late] = json.loads(shop_command("receivables", "--overdue", "--json").out)["orders"]
    assert (late["total"], late["owed"]) == ("20.00", "15.00")


def test_payments_follow_a_revision_and_are_owed_back_after_a_cancel(open_shop):
    shop = open_shop(now=NOW)
    shop.stock_up(MUG=9)
    shop.buy("A", lines(MUG=3), "invoice")
    shop.client.receive_payment("A", 12, id="bank-1")
    shop.advance(days=3)
    shop.client.revise("A", lines(MUG=5), id="A2")
    assert owed(shop) == [("A2", "38.00")]
    for id in "bank-1", "bank-2":
        paid = shop.client.receive_payment("A", 12, id=id)
    assert (paid["order_id"], paid["owed"], paid["due_on"]) == ("A2", "26.00", "2030-04-04")
    shop.client.cancel("A2")
    assert (owed(shop), owed(shop, standing="overpaid")) == ([], [("A2", "-24.00")])
    shop.client.receive_payment("A2", -24, id="back")
    assert owed(shop, standing="overpaid") == []
