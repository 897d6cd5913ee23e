from datetime import UTC, datetime
from decimal import Decimal

import pytest

from phaseboard.shop.imports.files import Options, draft_catalog, read_products, write_catalog

EUROS = Options(currency="EUR")


def test_a_product_file_gives_products_and_counts(save_file):
    rows = (
        "Price list\nSKU;Title;Price;Stock;Tracked;Counted at\n"
        "mug;Café;12,50;1.200;;2026-01-10T02:30:00Z\npost;;4;;no;\nMUG;Café;12,5;1200;;"
        "2026-01-10T02:30:00Z\n"
    )
    mug, post = read_products(save_file(rows.encode("cp1252")), EUROS)
    assert (mug.product.name, mug.product.price, mug.on_hand) == ("Café", Decimal("12.5"), 1200)
    assert mug.counted_at == datetime(2026, 1, 10, 2, 30, tzinfo=UTC)
    assert (post.product.name, post.product.tracked, post.on_hand) == ("POST", False, None)


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("A,1,5\na,2,5", "Lines 2, 3 say different things"),
        ("A,,5", "no price"),
        ("A,-1,5", "negative"),
        ("A,1,-5", "must be from 0"),
        ("A,1,2.5", "whole number"),
        (",1,5", "no SKU"),
    ],
)
def test_a_bad_product_is_rejected_and_can_be_saved(save_file, tmp_path, rows, cause):
    file = read_products(save_file(f"sku,price,on_hand\n{rows}\nB,1,5\n"), EUROS)
    bad, good = file
    assert (bad.product, good.product.sku) == (None, "B")
    assert cause in bad.reason
    file.save_rejected([bad], tmp_path / "rejected.csv")
    assert [each.reason for each in read_products(tmp_path / "rejected.csv", EUROS)] == [bad.reason]


def test_a_drafted_catalog_has_usual_prices_and_enough_stock(read_entries, tmp_path):
    entries = read_entries(
        "order_id,sku,quantity,unit_price,status\n"
        "1,007,1,0,\n2,007,1,0,\n3,007,2,1.125,\n4,007,9,1.125,shipped\n5,007,1,3,\n5,B,1,,\n"
    )
    write_catalog(draft_catalog(entries), tmp_path / "catalog.csv")
    priced, unpriced = read_products(tmp_path / "catalog.csv")
    assert (priced.id, priced.product.price, priced.on_hand) == ("007", Decimal("1.125"), 5)
    assert unpriced.reason == "B has no price."
