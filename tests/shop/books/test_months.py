import time
from datetime import UTC, date, datetime

import sqlalchemy as sa

from phaseboard.ext.cases import Caller
from phaseboard.shop.books.months import hold_calendar
from phaseboard.shop.books.operations import close_books
from phaseboard.shop.books.tables import entries
from phaseboard.shop.refunds.tables import credit_notes
from tests.support.served_shop import ADDRESS, at_once, lines, refused

JANUARY = datetime(2030, 1, 4, 12, tzinfo=UTC)


def dated(shop, kind="payments"):
    return [(row["order_id"], row["date"][:10], row["own_date"][:10]) for row in shop.export(kind)]


def states(shop):
    return {each["month"]: each["state"] for each in shop.client.months()}


def history(shop, id, day, **more):
    return shop.buy(id, lines(MUG=1), "prepaid", placed_at=f"{day}T10:00Z", **more)


def test_a_sale_is_booked_under_the_day_on_which_it_was_paid_at_its_source(open_shop):
    shop = open_shop(now=JANUARY)
    shop.stock_up(MUG=9)
    history(shop, "open", "2029-11-20")
    history(shop, "shipped", "2029-11-20", source_status="shipped")
    history(
        shop, "later", "2029-11-20", payment={"method": "prepaid", "paid_at": "2029-12-02T09:00Z"}
    )
    history(shop, "unpaid", "2029-11-20", payment={"method": "prepaid", "paid": False})
    history(shop, "tomorrow", "2030-01-05")
    shop.buy("card", lines(MUG=1), placed_at="2029-11-20T10:00Z")
    assert "unpaid" not in str(dated(shop))
    shop.client.mark_paid("unpaid")
    assert {id: day for id, day, _ in dated(shop)} == {
        **dict.fromkeys(["open", "shipped"], "2029-11-20"),
        "later": "2029-12-02",
        **dict.fromkeys(["unpaid", "tomorrow", "card"], "2030-01-04"),
    }


def test_first_sales_at_once_do_not_deadlock(open_shop, postgres_url, monkeypatch):
    database = open_shop(postgres_url, now=JANUARY).board.engine.database
    monkeypatch.setattr("phaseboard.storage.database.RACE_TRIES", 1)

    def sell(conn):
        # So that every transaction has begun before the first one ends.
        sa.event.listen(conn, "after_execute", lambda *_: time.sleep(0.05))
        return hold_calendar(conn, int(JANUARY.timestamp() * 1000), selling=True).opened

    assert at_once(*[lambda: database.transact(sell)] * 4) == ["2030-01"] * 4


def test_a_late_entry_goes_in_the_first_open_month(open_shop, database_url, shop_command):
    shop = open_shop(database_url, now=JANUARY)
    shop.stock_up(MUG=9)
    history(shop, "A", "2029-10-20")
    for _ in range(2):
        shop_command("close-month", "2029-11")
    october = shop_command("export", "payments", "--month", "2029-10").out
    history(shop, "B", "2029-10-21")
    assert shop_command("export", "payments", "--month", "2029-10").out == october
    assert dated(shop) == [("A", "2029-10-20", ""), ("B", "2029-12-01", "2029-10-21")]
    assert states(shop) == {"2030-01": "running", "2029-12": "open", "2029-10": "closed"}
    assert "2029-10  closed" in shop_command("months").out
    assert "has not ended" in shop_command("close-month", "2030-01", status=1).err
    assert "like 2026-03" in shop_command("close-month", "2029-13", status=2).err
    with refused("forbidden"):
        shop.board.wait(close_books(shop.board.engine, Caller("clerk", "submitter"), "2029-12"))


def test_months_close_by_themselves_but_a_new_shops_history_stays_open(open_shop):
    shop = open_shop(now=JANUARY)
    shop.stock_up(MUG=9)
    history(shop, "A", "2030-01-02")
    shop.advance(days=37, hours=11)
    assert shop.client.months()[1]["closes_on"] == "2030-02-11"
    history(shop, "in time", "2030-01-30")
    shop.advance(hours=1)
    history(shop, "late", "2030-01-31")
    history(shop, "old", "2029-06-01")
    assert dated(shop) == [
        ("old", "2029-06-01", ""),
        ("A", "2030-01-02", ""),
        ("in time", "2030-01-30", ""),
        ("late", "2030-02-01", "2030-01-31"),
    ]
    assert states(shop) == {"2030-02": "running", "2030-01": "closed", "2029-06": "open"}
    [january] = shop.client.months()[1]["sums"]
    assert (january["entries"], january["total"]) == (2, "20.00")


def test_no_entry_slips_into_a_month_as_it_closes(open_shop, database_url):
    shop = open_shop(database_url, now=JANUARY)
    shop.stock_up(MUG=9)
    shop.buy("A", lines(MUG=9), "invoice")

    def close(month):
        shop.client.close_month(f"2029-{month:02}")
        return b"".join(shop.client.export("received", until=date(2029, month, 28)))

    def pay(month, id):
        shop.client.receive_payment("A", "0.01", id=id, received_on=date(2029, month, 5))

    for month in range(1, 7):
        payments = [lambda m=month, n=n: pay(m, f"{m}/{n}") for n in range(4)]
        seen = at_once(*payments[:2], lambda m=month: close(m), *payments[2:])[2]
        assert close(month) == seen


def test_an_accountant_gets_the_customer_the_country_the_rates_and_the_way_of_paying(shop):
    shop.stock_up(MUG=9, BOOK=9)
    shop.sell(
        "A",
        [
            {"sku": "MUG", "quantity": 2, "discount": 2, "tax": "3.60", "tax_percent": 20},
            {"sku": "BOOK", "quantity": 1, "tax": "0.50", "tax_percent": 5},
        ],
        charges=[
            {"kind": "shipping", "amount": 6, "discount": 1, "tax": 1, "tax_percent": 20},
            {"kind": "tip", "amount": 2},
            {"kind": "rounding", "amount": "-0.10"},
        ],
        payment={"method": "card", "token": "ok", "gift_card": 15},
        customer={"id": "c7", "name": "=Cafe"},
        ship_to=ADDRESS | {"country": "GB"},
    )
    [sale] = shop.export("payments")
    assert {name: sale[name] for name in list(sale)[4:] if name != "provider_id"} == {
        "method": "card",
        "currency": "USD",
        "net": "28.00",
        "tax": "5.10",
        "shipping": "5.00",
        "total": "40.00",
        "tip": "2.00",
        "duty": "0.00",
        "fee": "0.00",
        "rounding": "-0.10",
        "discount": "3.00",
        "gift_card": "15.00",
        "tax_by_rate": "5%: 0.50; 20%: 4.60",
        "customer_id": "c7",
        "customer_name": "'=Cafe",
        "country": "GB",
        "own_date": "",
    }
    assert shop.money("A") == ("25.00", "0.00")
    shop.client.take_return("A", lines(MUG=1), id="1", charges=["shipping"])
    columns = ("item", "sku", "quantity", "discount", "net", "tax")
    assert [tuple(map(row.get, columns)) for row in shop.export("lines")[-2:]] == [
        ("goods", "MUG", "-1", "-1.00", "-9.00", "-1.80"),
        ("shipping", "", "", "-1.00", "-5.00", "-1.00"),
    ]
    assert [(row["tax_percent"], row["net"], row["tax"]) for row in shop.export("tax")] == [
        *(("5", "10.00", "0.50"), ("20", "9.00", "1.80"), ("", "1.90", "0.00"))
    ]
    rest = shop.client.refund("A", "23.20", id="2")
    assert (rest["gift_card"], shop.money("A")) == ("15.00", ("25.00", "25.00"))

    before = shop.export("payments")
    shop.client.erase("c7")
    nameless = {"customer_id": "", "customer_name": ""}
    assert shop.export("payments") == [row | nameless for row in before]


def findings_after(shop, *statements):
    """What `reconcile` says while these stand."""
    engine = shop.board.engine

    def run(conn, change):
        conn.execute(change)

    shop.board.settle()
    with engine.database.connect() as conn:
        saved = {
            name: conn.execute(sa.select(table)).mappings().all() for name, table in _TABLES.items()
        }
    for statement in statements:
        engine.database.transact(run, statement)
    found = shop.client.reconcile(provider_days=0)
    for name, table in _TABLES.items():
        engine.database.transact(run, table.delete())
        engine.database.transact(run, table.insert().values([dict(row) for row in saved[name]]))
    return [f"{each['subject']}: {each['message']}" for each in found]


_TABLES = {"entries": entries, "notes": credit_notes}


def test_reconcile_names_each_fault_of_money_that_is_planted(open_shop, database_url):
    shop = open_shop(database_url, now=JANUARY)
    shop.stock_up("50.00", MUG=99, CAP=9)
    shop.sell("taxed", [{"sku": "MUG", "quantity": 1, "tax": 10}, *lines(CAP=1)], "prepaid")
    shop.client.take_return("taxed", lines(CAP=1), id="1")
    shop.sell("whole", lines(MUG=2), "prepaid", tax=20)
    shop.client.refund("whole", 120, id="1")
    shop.buy("A", [{"sku": "MUG", "quantity": 10, "unit_price": 10}], "prepaid")
    shop.credit(shop.client.refund("A", 30, id="1"))
    shop.client.revise("A", lines(MUG=9), id="A2")
    shop.board.settle()
    shop.client.refund("A2", 60, id="all")
    history(shop, "old", "2029-11-20")
    shop.client.close_month("2029-11")

    def entry(order_id, number, **values):
        return entries.update().filter_by(order_id=order_id, number=number).values(values)

    def note(order_id, minor):
        return credit_notes.update().filter_by(order_id=order_id).values(amount_minor=minor)

    untaxed = entry(
        "taxed", 1, parts='[[2,"CAP",-1,-5000,-500]]', total_minor=-5500, tax_minor=-500
    )
    assert findings_after(shop, untaxed, note("taxed", 5500)) == [
        "taxed: 5.00 USD of tax went back on CAP, which had 0.00 USD."
    ]
    forgotten = entry("A2", 1, parts="[]", total_minor=0)
    too_much = entry("A2", 2, parts='[[1,"MUG",-9,-9000]]', total_minor=-9000)
    assert "A2: They come to 130.00 USD, of 100.00 USD paid or owed." in findings_after(
        shop, forgotten, too_much, note("A2", 9000)
    )
    uneven = entry("whole", 1, parts='[[1,"MUG",-2,-10077,-1923]]', tax_minor=-1923)
    assert (
        "fully credited, but -0.77 USD net and 0.77 USD of tax" in findings_after(shop, uneven)[0]
    )
    moved_in, moved_out = (
        entry("whole", 0, place="2029-10-01 1"),
        entry("old", 0, place="2030-01-01 1"),
    )
    named = findings_after(shop, moved_in, moved_out)
    assert [each.partition(" entries")[0] for each in named] == [
        "2029-10: It was closed with no",
        "2029-11: It was closed with 1",
    ]
