"""What `reconcile` makes of the counts in the stock ledger."""

from datetime import timedelta

import pytest

from phaseboard.shop.inventory.tables import movements, products
from tests.support.served_shop import lines


@pytest.fixture
def undone(shop_on_each_database):
    """A shop in which an old count of 100 has been let in after 30 mugs were shipped."""
    shop = shop_on_each_database
    shop.stock_up(MUG=100)
    shop.board.advance(minutes=2)
    shop.sell("A", lines(MUG=30), "invoice")
    shop.board.advance(minutes=1)
    spoil(shop, products.update().values(moved_ms=0))
    shop.client.count_stock("MUG", 100, counted_at=shop.board.now - timedelta(minutes=2))
    return shop


def spoil(shop, statement):
    shop.board.engine.database.transact(lambda conn: conn.execute(statement))


def test_a_count_that_put_shipped_goods_back_is_named_until_the_next_count(undone):
    [finding] = undone.client.reconcile()
    assert (finding["ledger"], finding["subject"]) == ("stock", "MUG")
    assert "from 70 to 100" in finding["message"]
    undone.client.count_stock("MUG", 70)
    assert undone.client.reconcile() == []


def test_counts_that_are_stored_without_a_date_raise_no_alarm(undone):
    spoil(undone, movements.update().values(note=None))
    assert undone.client.reconcile() == []


def test_a_shipment_that_began_before_a_count_and_ended_after_raises_no_alarm(shop):
    shop.stock_up(MUG=100)
    shop.board.advance(minutes=2)
    now = shop.board.now
    shop.client.count_stock("MUG", 98, counted_at=now - timedelta(minutes=1))
    shop.sell("A", lines(MUG=30), "invoice")
    began_ms = round(now.timestamp() * 1000) - 1000
    spoil(shop, movements.update().filter_by(kind="ship").values(at_ms=began_ms))
    assert shop.client.reconcile() == []
