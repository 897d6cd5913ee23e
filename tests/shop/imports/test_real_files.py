import json

import pytest

from phaseboard.shop.imports.files import (
    Options,
    draft_catalog,
    read_orders,
    read_products,
    write_catalog,
)
from phaseboard.shop.orders.pricing import price
from phaseboard.shop.storefronts.shopify import refund_from_shopify


def catalog(path, options):
    return {entry.id: entry.product for entry in read_products(path, options)}


@pytest.mark.parametrize(
    ("day", "valid", "invalid", "lines", "units", "pence"),
    [
        ("2010-12-01", 136, 7, 3081, 27007, 5896079),
        ("2011-08-12", 56, 5, 1113, 12022, 3223135),
        ("2011-10-31", 75, 34, 3373, 21797, 5736915),
        ("2011-12-09", 44, 5, 1625, 93979, 20092060),
    ],
)
def test_a_wholesalers_day_adds_up(shared_data, tmp_path, day, valid, invalid, lines, units, pence):
    options = Options(currency="GBP", payment="invoice")
    entries = list(read_orders(shared_data / "online-retail" / f"{day}.csv", options))
    orders = [entry.order for entry in entries if entry.order]
    drafts = draft_catalog(entries)
    write_catalog(drafts, tmp_path / "catalog.csv")
    products = catalog(tmp_path / "catalog.csv", options)
    assert (len(orders), len(entries) - len(orders)) == (valid, invalid)
    assert sum(len(order.lines) for order in orders) == lines
    assert sum(draft.on_hand for draft in drafts) == units
    assert sum(price(order, products).total_minor for order in orders) == pence
    assert all((order.customer.id or "0").isdigit() for order in orders if order.customer)
    for entry in entries:
        assert ("credit note" in (entry.reason or "")) == entry.id.startswith("C")


@pytest.mark.parametrize(("second", "shipped"), [(None, 0), ("orders.csv", 809)])
def test_northwind_adds_up(shared_data, second, shipped):
    folder, options = shared_data / "northwind", Options(currency="USD", payment="invoice")
    file = read_orders(folder / "order_details.csv", options, second and folder / second)
    orders, products = [entry.order for entry in file], catalog(folder / "products.csv", options)
    assert (len(file), len(products)) == (830, 77)
    assert sum(price(order, products).subtotal_minor for order in orders) == 126579329
    assert sum(order.source_status == "shipped" for order in orders) == shipped


def test_shopifys_samples_never_ship(shared_data):
    folder, options = shared_data / "shopify", Options(source="web")
    for name in ("orders.create.json", "orders.cancelled.json"):
        (entry,) = read_orders(folder / name, options)
        assert (entry.id, entry.order.source_status, entry.order.total) == ("web-9999", "test", 388)
    (entry,) = read_orders(folder / "order.json", options)
    assert "409.94" in entry.reason
    assert "goods 597.00" in entry.reason
    refund = refund_from_shopify(json.loads((folder / "refunds.create.json").read_text()))
    assert (refund.order_id, refund.amount, len(refund.lines)) == ("820982911946154500", 0, 2)


def test_woocommerces_sample_has_one_order_to_ship(shared_data):
    path = shared_data / "woocommerce" / "orders.json"
    guest, done = (entry.order for entry in read_orders(path, Options(source="web")))
    assert (guest.id, guest.customer.id, str(guest.total)) == ("web-727", None, "29.35")
    assert [line.sku for line in guest.lines] == ["93", "BAR3"]
    assert (guest.source_status, guest.payment.paid, done.source_status) == (None, True, "shipped")
