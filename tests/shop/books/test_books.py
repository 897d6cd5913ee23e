import json
from datetime import UTC, date, datetime
from decimal import Decimal

import sqlalchemy as sa

from phaseboard.shop.fulfillment.tables import shipments
from tests.support.served_shop import at_once, lines, refused

PARTS = ("net", "tax", "shipping", "total")
# A column, the row to spoil, and the ledger and subject that must then be named.
PLANTED = [
    ("products.on_hand", 3, "sku = 'MUG'", "stock MUG"),
    ("products.reserved", 0, "sku = 'MUG'", "stock MUG"),
    ("movements.lines", '{"MUG": [1, 0]}', "kind = 'count'", "stock MUG"),
    ("orders.held", '{"MUG": 1}', "id = 'sold'", "orders sold"),
    ("orders.wanted", '{"MUG": 3}', "id = 'sold'", "orders sold"),
    ("shipments.lines", '{"MUG": 1}', "order_id = 'sold'", "shipments sold"),
    ("payments.amount_minor", 1, "order_id = 'open'", "payments open"),
    ("payments.refunded_minor", 0, "order_id = 'gone'", "payments gone"),
    ("credit_notes.amount_minor", 700, "order_id = 'sold'", "payments sold"),
    ("credit_notes.payouts", '{"sold/1": 700}', "order_id = 'sold'", "credits sold"),
    ("payments.owed_minor", 1, "order_id = 'open'", "invoices open"),
    ("book_entries.total_minor", 1, "order_id = 'open'", "books open"),
    ("book_entries.number", 5, "kind = 'refund'", "books sold"),
    ("book_entries.parts", '[[1,"MUG",-1,-400]]', "kind = 'reversal'", "books gone"),
    ("sandbox_payments.amount_minor", 9999, "order_id = 'sold'", "provider sold"),
    ("sandbox_payments.refunds", "{}", "order_id = 'gone'", "provider gone"),
    ("sandbox_payments.order_id", "unheard", "amount_minor = 2000", "provider unheard"),
    ("sandbox_payments.id", "lost", "order_id = 'sold'", "provider sold"),
]


def test_reconcile_names_a_discrepancy_planted_in_each_ledger(shop_on_each_database, shop_command):
    shop = shop_on_each_database
    shop.stock_up(MUG=9)
    shop.sell("sold", lines(MUG=2))
    shop.client.refund("sold", 5, id="1")
    shop.buy("open", lines(MUG=1), "invoice")
    shop.buy("gone", lines(MUG=1)).cancel()
    assert "agree" in shop_command("reconcile").out
    with shop.board.engine.database.connect() as conn:
        for name, wrong, where, named in PLANTED:
            table, column = name.split(".")
            right = conn.scalar(
                sa.text(f"SELECT CAST({column} AS text) FROM {table} WHERE {where}")
            )
            conn.exec_driver_sql(f"UPDATE {table} SET {column} = '{wrong}' WHERE {where}")
            found = json.loads(shop_command("reconcile", "--json", status=1).out)["findings"]
            conn.exec_driver_sql(f"UPDATE {table} SET {column} = '{right}' WHERE {where}")
            assert named in [f"{each['ledger']} {each['subject']}" for each in found], name


def test_reconcile_raises_no_alarm_while_orders_move(shop_on_each_database):
    shop, working, alarms = shop_on_each_database, [True], []
    shop.stock_up(MUG=99)

    def work():
        try:
            for id in "ABC":
                shop.buy(id, lines(MUG=3))
                shop.client.refund(id, 1, id="1")
                shop.board.settle()
                shop.client.cancel(id) if id == "B" else shop.client.ship(id, id="1")
        finally:
            working.clear()

    def watch():
        while working:
            alarms.append(shop.client.reconcile())

    assert at_once(work, watch) == [None, None]
    assert alarms
    assert not any(alarms)


def test_a_month_once_closed_keeps_its_figures(open_shop):
    # 22:00 on 31 March, by the shop's clock.
    shop = open_shop(now=datetime(2030, 4, 1, 2, tzinfo=UTC), timezone="America/New_York")
    shop.stock_up(MUG=9)
    shop.sell("A", lines(MUG=2), tax="4.00", shipping="5.00")
    shop.buy("B", lines(MUG=1), "invoice", tax="2.00")
    shop.buy("declined", lines(MUG=1), payment={"method": "card", "token": "declined"})
    march = shop.export("payments", until=date(2030, 3, 31))
    assert [[row[part] for part in PARTS] for row in march] == [
        ["20.00", "4.00", "5.00", "29.00"],
        ["10.00", "2.00", "0.00", "12.00"],
    ]
    shop.board.advance(hours=3)
    shop.client.take_return("A", lines(MUG=1), id="1")
    for id, amount in ("2", "0.07"), ("3", "16.93"):
        shop.client.refund("A", amount, id=id)
    shop.credit(shop.client.refund("B", 1, id="1"))
    shop.client.cancel("B")
    april = shop.export("payments", since=date(2030, 4, 1))
    assert shop.export("payments", until=date(2030, 3, 31)) == march
    assert sorted(row["kind"] for row in april) == [*["refund"] * 3, "return", "reversal"]
    [returned] = [row for row in april if row["kind"] == "return"]
    assert [returned[part] for part in PARTS] == ["-10.00", "-2.00", "0.00", "-12.00"]
    assert [sum(Decimal(row[part]) for row in march + april) for part in PARTS] == [0] * 4
    assert shop.export("orders", since=date(2030, 4, 1)) == []
    assert [row["credited"] for row in shop.export("orders")] == ["29.00", "1.00", "0.00"]
    with refused("invalid_request"):
        shop.export("orders", since=date(2030, 4, 2), until=date(2030, 4, 1))


def test_text_in_an_export_stays_text(shop, shop_command):
    shop.client.put_product("007", name="=1+1", price="1", currency="USD", tracked=False)
    shop.buy("-2+3", lines(**{"007": 1}), customer={"id": "@cell"})
    [product], [order] = shop.export("stock"), shop.export("orders")
    shown = (product["sku"], product["name"], order["order_id"], order["customer_id"])
    assert shown == ("'007", "'=1+1", "'-2+3", "'@cell")
    assert (
        json.loads(shop_command("export", "orders", "--format", "jsonl").out)["order_id"] == "-2+3"
    )
    shop_command("export", "stock", "stock.csv")
    assert "1 unchanged" in shop_command("import", "products", "stock.csv").out
    assert "already exists" in shop_command("export", "stock", "stock.csv", status=2).err


def test_a_shipment_of_no_order_is_named(shop):
    shop.stock_up(MUG=1)
    shop.sell("A", lines(MUG=1))

    def move_to(conn, order_id):
        conn.execute(shipments.update().values(order_id=order_id))

    shop.board.engine.database.transact(move_to, "ghost")
    named = {"ledger": "shipments", "subject": "ghost", "message": "There is no such order."}
    assert named in shop.client.reconcile()
    shop.board.engine.database.transact(move_to, "A")


def test_exports_and_reconciliation_go_on_past_a_page(shop, monkeypatch):
    for module in ("rows", "reconcile", "check_stock", "check_provider"):
        monkeypatch.setattr(f"phaseboard.shop.books.{module}.PAGE", 2)
    shop.stock_up(MUG=9, PEN=1, TEA=1)
    for id in "ABCDE":
        shop.buy(id, lines(MUG=1))
    for kind in ("orders", "payments"):
        assert [row["order_id"] for row in shop.export(kind)] == list("ABCDE")
    assert [row["sku"] for row in shop.export("stock")] == ["MUG", "PEN", "TEA"]
    assert shop.client.reconcile() == []
