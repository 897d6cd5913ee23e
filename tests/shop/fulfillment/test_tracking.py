"""Correcting a shipment's carrier and tracking."""

import json

from phaseboard.shop.fulfillment.labels import record_labels
from phaseboard.storage.schema import REVISIONS
from tests.storage.make_backup import BACKUPS, NOW
from tests.support.audits import restore, restored_board
from tests.support.served_shop import at_once, lines, refused
from tests.support.shops import shop_app


def parcels(shop, id):
    return [(each["carrier"], each["tracking"]) for each in shop.detail(id)["shipments"]]


def test_tracking_is_corrected_once_after_the_order_has_ended(shop_on_each_database):
    shop = shop_on_each_database
    shop.stock_up(MUG=5)
    shop.buy("A", lines(MUG=2))
    with refused("not_shipped"):
        shop.client.correct_tracking("A", tracking="JD2")
    shop.client.ship("A", carrier="DHL", tracking="JD1")
    shop.order("A").expect("confirmation")
    first, second = at_once(*[lambda: shop.client.correct_tracking("A", tracking="JD2")] * 2)
    assert (first, parcels(shop, "A")) == (second, [("DHL", "JD2")])
    [event] = shop.order("A").events("tracking_corrected")
    assert (event["shipment_id"], event["tracking"]) == (first["id"], "JD2")
    assert shop.client.ship("A", carrier="DHL", tracking="JD1") == first
    shop.client.correct_tracking("A", carrier="")
    assert (parcels(shop, "A"), shop.stock()) == ([(None, "JD2")], (3, 0))


def test_one_of_several_shipments_is_named_by_its_id_or_tracking(shop, shop_command):
    shop.stock_up(MUG=5)
    shop.buy("A", lines(MUG=3))
    for _ in range(2):
        shop_command("ship", "A", "MUG=1", "--tracking", "JD1")
    shop_command("ship", "A")
    assert "label-1 (JD1), rest (no tracking)" in shop_command("tracking", "A", "X", status=2).err
    assert "no shipment" in shop_command("tracking", "A", "X", "--shipment", "JD9", status=1).err
    assert "Give a tracking" in shop_command("tracking", "A", status=2).err
    for _ in range(2):
        shop_command("tracking", "A", "JD3", "--shipment", "JD1")
    shop_command("tracking", "A", "1Z", "--shipment", "rest", "--carrier", "UPS")
    assert parcels(shop, "A") == [(None, "JD3"), ("UPS", "1Z")]


def test_an_erased_order_keeps_no_tracking_and_gains_none(shop_on_each_database, shop_command):
    shop = shop_on_each_database
    shop.stock_up(MUG=5)
    shop.buy("A", lines(MUG=2), customer={"id": "ada"})
    shop_command("ship", "A", "--tracking", "SECRET1")
    shop_command("tracking", "A", "SECRET2")
    shop.client.ship_orders([{"order_id": "A", "tracking": "SECRET3"}])
    shop.order("A").expect("confirmation")
    shop.client.erase("ada")
    with refused("erased"):
        shop.client.correct_tracking("A", tracking="SECRET2", shipment="label-1")
    [again] = shop.client.ship_orders([{"order_id": "A", "tracking": "SECRET1"}])
    assert again["outcome"] == "skipped"

    def stored(conn):
        tables = ("shipments", "movements", "audit", "outbox")
        return [(*row,) for name in tables for row in conn.exec_driver_sql(f"SELECT * FROM {name}")]

    kept = json.dumps(shop.detail("A")) + str(shop.board.wait(shop.board.engine.read(stored)))
    assert "tracking_corrected" in kept
    assert "SECRET" not in kept


def test_an_order_that_was_erased_before_the_upgrade_gains_no_tracking(database_url, tmp_path):
    url = restore(BACKUPS / f"{REVISIONS[0]}.backup", tmp_path / "data", database_url)
    with restored_board(shop_app(), url, now=NOW, partitions=2) as board:
        labels = [{"order_id": id, "tracking": "JD1"} for id in ("erased", "sold")]
        results = board.wait(record_labels(board.engine, labels, "dock", dry_run=False))
    assert [each["outcome"] for each in results] == ["skipped", "updated"]
