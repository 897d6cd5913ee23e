import json
from decimal import Decimal

import pytest

from phaseboard.contracts.errors import Invalid
from phaseboard.shop.storefronts.comparing import sale_of
from phaseboard.shop.storefronts.shopify import from_shopify, refund_from_shopify
from phaseboard.shop.storefronts.woocommerce import from_woocommerce, refunds_from_woocommerce

MUGS = {"sku": "MUG", "name": "Mug", "quantity": 2, "price": "20.00", "total_discount": "4.00"}
CAP = {"sku": "CAP", "name": "Cap", "quantity": 1, "price": "10.00", "total_discount": "0.00"}
SHOPIFY = {
    "name": "#1001",
    "currency": "USD",
    "created_at": "2026-01-09T21:30:00-05:00",
    "financial_status": "paid",
    "line_items": [MUGS, CAP],
    "total_discounts": "10.00",
    "total_tax": "8.00",
    "total_price": "48.00",
    "customer": {"id": 7},
    "shipping_address": {"name": "A Buyer", "address1": "1 High St\nRear", "zip": "02134"},
}
EXPORT = (
    "Name,Financial Status,Fulfillment Status,Currency,Subtotal,Shipping,Taxes,Total,"
    "Discount Amount,Created at,Lineitem quantity,Lineitem name,Lineitem price,Lineitem sku,"
    "Shipping Name,Shipping Address1,Shipping Zip,Cancelled at,Payment Method,Lineitem discount\n"
    "#1001,paid,unfulfilled,USD,40.00,0.00,8.00,48.00,10.00,2026-01-09 21:30:00 -0500,"
    "2,Mug,20.00,MUG,A Buyer,1 High St Rear,'02134,,Shopify Payments,4.00\n"
    "#1001,,,,,,,,,2026-01-09 21:30:00 -0500,1,Cap,10.00,CAP,,,,,,0.00\n"
)
WOO = {
    "number": "1001",
    "status": "processing",
    "currency": "USD",
    "date_created_gmt": "2026-01-10T02:30:00",
    "line_items": [{"sku": "MUG", "quantity": 3, "subtotal": "25.00", "total": "20.00"}],
    "shipping_total": "4.00",
    "total_tax": "4.80",
    "total": "28.80",
}


def test_a_paid_shopify_order_keeps_its_total_and_is_not_charged_again():
    order = from_shopify(SHOPIFY, "web")
    assert (order.id, order.total, order.payment.method) == ("web-1001", 48, "prepaid")
    assert (order.lines[0].discount, order.discount, order.tax) == (4, 6, 8)
    assert order.payment.paid
    assert order.placed_at.isoformat() == "2026-01-10T02:30:00+00:00"


@pytest.mark.parametrize(("total", "included"), [("48.00", False), ("40.00", True)])
def test_an_order_is_the_same_by_webhook_and_by_export(read_entries, total, included):
    payload = SHOPIFY | {"total_price": total, "taxes_included": included}
    hook = from_shopify(payload, "web")
    (row,) = read_entries(EXPORT.replace("48.00", total), source="web")
    (document,) = read_entries(json.dumps({"orders": [payload]}), source="web")
    assert document.order == hook
    assert row.order == hook.model_copy(update={"customer": None})
    assert sale_of(row.order) == sale_of(hook)
    swapped = payload | {"line_items": [MUGS, CAP | {"sku": "HAT"}]}
    assert sale_of(row.order) != sale_of(from_shopify(swapped, "web"))


@pytest.mark.parametrize("content", [EXPORT, json.dumps(SHOPIFY), json.dumps([WOO])])
def test_a_shops_export_needs_the_shops_name(read_entries, content):
    with pytest.raises(Invalid, match="--source"):
        read_entries(content)
    assert [read_entries(content, source=shop)[0].id for shop in "ab"] == ["a-1001", "b-1001"]


@pytest.mark.parametrize(
    ("old", "new", "status", "paid"),
    [
        ("paid,", "pending,", None, False),
        ("paid,", "authorized,", None, False),
        ("paid,", "refunded,", "cancelled", False),
        ("unfulfilled", "fulfilled", "shipped", True),
        ("paid,unfulfilled", "partially_refunded,fulfilled", "shipped", True),
        ("02134,", "02134,2026-01-10 08:00:00 -0500", "cancelled", True),
        ("Shopify Payments", "(for testing) Bogus Gateway", "test", True),
    ],
)
def test_a_shopify_exports_status_decides_what_happens(read_entries, old, new, status, paid):
    order = read_entries(EXPORT.replace(old, new), source="web")[0].order
    assert (order.source_status, order.payment.paid) == (status, paid)
    assert order.payment.method == "prepaid"


@pytest.mark.parametrize(
    ("convert", "payload"),
    [
        (from_shopify, SHOPIFY | {"fulfillment_status": "partial"}),
        (from_shopify, SHOPIFY | {"financial_status": "partially_refunded"}),
        (from_shopify, SHOPIFY | {"line_items": [MUGS | {"current_quantity": 1}, CAP]}),
        (from_woocommerce, WOO | {"refunds": [{"id": 5, "total": "-8.00"}]}),
    ],
)
def test_an_open_order_that_is_partly_undone_does_not_ship_whole(convert, payload):
    with pytest.raises(Invalid) as refusal:
        convert(payload, "web")
    assert refusal.value.code == "changed_at_source"


def test_free_shipping_may_be_worth_more_than_the_goods():
    free = {"shipping_lines": [{"price": "15.00"}], "total_discounts": "15.00", "total_tax": "0"}
    order = from_shopify(SHOPIFY | free | {"line_items": [CAP], "total_price": "10.00"}, "web")
    assert (order.discount, order.shipping, order.total) == (None, None, 10)


def test_a_shopify_line_with_no_sku_takes_its_variants_id():
    bare = CAP | {"sku": None, "product_id": 5, "variant_id": 2**60}
    assert from_shopify(SHOPIFY | {"line_items": [MUGS, bare]}, "web").lines[1].sku == str(2**60)


def test_a_refund_counts_only_money_that_was_sent_back():
    sent = {"kind": "refund", "status": "success", "amount": "12.50", "currency": "USD"}
    line = {"quantity": 1, "restock_type": "return", "line_item": MUGS}
    body = {"id": 1, "order_id": 2, "refund_line_items": [line]}
    refund = refund_from_shopify(body | {"transactions": [sent, sent | {"status": "failure"}]})
    assert refund.amount == Decimal("12.5")
    assert [(n.sku, n.quantity, n.restocked) for n in refund.lines] == [("MUG", 1, True)]
    assert refunds_from_woocommerce({"refunds": [{"id": 5, "total": "-8.00"}]}) == {"5": 8}


@pytest.mark.parametrize(
    ("changes", "status", "method", "paid"),
    [
        ({}, None, "prepaid", True),
        ({"status": "pending"}, None, "prepaid", False),
        ({"status": "on-hold"}, None, "prepaid", False),
        ({"status": "failed"}, None, "prepaid", False),
        ({"status": "completed"}, "shipped", "prepaid", True),
        ({"status": "refunded"}, "cancelled", "prepaid", True),
        ({"payment_method": "cod"}, None, "invoice", True),
        ({"payment_method": "cod", "status": "on-hold"}, None, "prepaid", False),
    ],
)
def test_a_woocommerce_status_decides_what_happens(changes, status, method, paid):
    order = from_woocommerce(WOO | changes, "web")
    assert (order.source_status, order.payment.method, order.payment.paid) == (status, method, paid)


def test_woocommerce_amounts_are_kept_through_fees_and_rounding():
    fees = [{"total": "2.00"}, {"total": "-1.00"}]
    order = from_woocommerce(WOO | {"fee_lines": fees, "total": "29.81"}, "web")
    assert (order.lines[0].unit_price, order.lines[0].discount) == (Decimal("8.333333"), 5)
    assert (order.shipping, order.discount, order.tax) == (4, 1, Decimal("4.8"))
    assert [(c.kind, str(c.amount)) for c in order.charges] == [("fee", "2"), ("rounding", "0.01")]
    with pytest.raises(Invalid, match="stated total"):
        from_woocommerce(WOO | {"total": "29.80"}, "web")


@pytest.mark.parametrize("junk", [None, [], [None], {}, "x", -1, True, [{"total": "1e99"}]])
@pytest.mark.parametrize(("convert", "payload"), [(from_shopify, SHOPIFY), (from_woocommerce, WOO)])
def test_a_damaged_payload_is_refused_or_keeps_its_total(convert, payload, junk):
    for field in payload:
        try:
            order = convert(payload | {field: junk}, "web")
        except Invalid:
            continue
        assert order.total == convert(payload, "web").total
