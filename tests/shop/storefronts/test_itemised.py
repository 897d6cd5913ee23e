import copy
from decimal import Decimal

import pytest

from phaseboard import Invalid
from phaseboard.shop.storefronts.comparing import sale_of
from phaseboard.shop.storefronts.shopify import from_shopify, refund_from_shopify
from phaseboard.shop.storefronts.woocommerce import from_woocommerce
from tests.shop.storefronts.payloads import (
    CAP,
    EXPRESS,
    MUGS,
    SHOPIFY,
    SHOPIFY_EXPORT,
    WOO,
    money,
    off,
    taxed,
    woo_taxed,
)

BARE = {"sku": None, "variant_id": None, "quantity": 1, "requires_shipping": False, "tax_lines": []}
TIP = BARE | {"name": "Tip", "price": "3.00"}


def shown(parts, *names):
    dumped = [part.model_dump(mode="json") for part in parts]
    return [tuple(each[name] for name in names) for each in dumped]


def shopify(**changes):
    return from_shopify(SHOPIFY | changes, "web")


def test_shopifys_lines_and_shipping_keep_their_own_discount_and_tax():
    order = shopify()
    assert shown(order.lines, "discount", "discount_share", "tax", "tax_percent", "options") == [
        ("4", "6", "6", "20", {"Engraving": "For Ada"}),
        (None, "0", "0", None, None),
    ]
    assert shown(order.charges, "kind", "amount", "discount", "tax", "tax_percent") == [
        ("shipping", "8", "3", "1", "20")
    ]
    assert (order.discount, order.shipping, order.tax, order.total) == (6, None, 7, 52)
    assert (order.ship_to.company, order.ship_to.phone) == ("Quay Gifts", "+44 113 496 0000")
    assert (order.shipping_method, order.reference) == ("Express", "PO-7")
    assert order.note == "Ring twice.\nMind the dog."


def test_a_states_and_a_countys_rate_add_up():
    taxes = [{"price": "4.00", "rate": 0.04}, {"price": "2.00", "rate": 0.04875}]
    line = shopify(line_items=[MUGS | {"tax_lines": taxes}, CAP]).lines[0]
    assert (line.tax, line.tax_percent) == (6, Decimal("8.875"))


@pytest.mark.parametrize(
    ("changes", "total", "charges"),
    [
        ({"line_items": [MUGS, CAP, TIP], "total_tip_received": "3.00"}, "55", [("tip", "3")]),
        (
            {"line_items": [MUGS, CAP, TIP | {"name": "Trinkgeld", "tip_payment_gateway": None}]},
            "55",
            [("tip", "3")],
        ),
        ({"total_tip_received": "3.00"}, "55", [("tip", "3")]),
        ({"original_total_duties_set": money("4.00")}, "56", [("duty", "4")]),
        ({"original_total_duties_set": money("4.00"), "duties_included": True}, "52", []),
        ({"original_total_duties_set": money("4.00")}, "52", []),
        ({"original_total_additional_fees_set": money("0.29")}, "52.29", [("fee", "0.29")]),
        ({"presentment_currency": "EUR"}, "51.99", [("rounding", "-0.01")]),
    ],
)
def test_shopifys_other_charges_count_where_its_total_has_them(changes, total, charges):
    order = shopify(**changes, total_price=total)
    assert shown(order.charges[1:], "kind", "amount") == charges
    assert shown(order.lines, "sku", "tax") == [("MUG", "6"), ("CAP", "0")]


@pytest.mark.parametrize(("currency", "total"), [("USD", "51.99"), ("EUR", "51.00")])
def test_a_shopify_total_that_no_rounding_explains_is_refused(currency, total):
    with pytest.raises(Invalid, match="stated total"):
        shopify(presentment_currency=currency, total_price=total)


def test_a_duty_keeps_its_tax():
    mugs = MUGS | {"duties": [{"price_set": money("4.00")} | taxed("0.80", 0.2)]}
    totals = {"total_tax": "7.80", "total_price": "56.80"}
    order = shopify(line_items=[mugs, CAP], original_total_duties_set=money("4.00"), **totals)
    assert shown(order.charges, "kind", "tax") == [("shipping", "1"), ("duty", "0.8")]


def test_a_custom_item_and_a_gift_card_need_no_catalog_and_can_be_refunded():
    custom = BARE | {"name": "Engraving", "price": "4.00"}
    card = BARE | {"name": "Gift card", "price": "25.00", "variant_id": 9, "gift_card": True}
    order = shopify(line_items=[MUGS, CAP, custom, card], total_price="81.00")
    assert shown(order.lines[1:], "sku", "custom", "ships") == [
        ("CAP", False, True),
        ("CUSTOM-1", True, False),
        ("9", True, False),
    ]
    lines = [{"quantity": 1, "line_item": custom}]
    refund = refund_from_shopify({"id": 1, "order_id": 2, "refund_line_items": lines})
    assert shown(refund.lines, "sku", "quantity") == [(None, 1)]


def test_shopifys_payment_says_only_what_the_payload_does():
    assert shown([shopify().payment], "paid_at", "gift_card") == [("2026-01-10T02:29:58Z", None)]
    assert shopify(payment_gateway_names=["gift_card"]).payment.gift_card == 52
    unpaid = shopify(financial_status="partially_paid", payment_gateway_names=["gift_card"]).payment
    assert (unpaid.paid_at, unpaid.gift_card) == (None, None)
    terms = {"payment_schedules": [{"completed_at": "2026-02-03T10:00:00Z"}]}
    assert shopify(payment_terms=terms).payment.paid_at.month == 2


@pytest.mark.parametrize(
    ("mugs", "share", "tax"),
    [(MUGS | taxed("6.01", 0.2), "6", None), (MUGS | off("4.00", "5.00"), None, "6")],
)
def test_figures_that_do_not_add_up_give_way_to_the_totals(mugs, share, tax):
    order = shopify(line_items=[mugs, CAP])
    assert shown(order.lines[:1], "discount_share", "tax") == [(share, tax)]
    assert sale_of(order) == sale_of(shopify())


@pytest.mark.parametrize("shipping", ["8.00,7.00,52.00,13.00", "5.00,7.00,52.00,10.00"])
def test_an_export_agrees_with_the_webhook_however_it_shows_a_shipping_discount(
    read_entries, shipping
):
    (row,) = read_entries(SHOPIFY_EXPORT.replace("8.00,7.00,52.00,13.00", shipping), source="web")
    assert sale_of(row.order) == sale_of(shopify())
    assert (row.order.ship_to.company, row.order.ship_to.phone) == ("Quay Gifts", "+441134960000")
    assert (row.order.shipping_method, row.order.note) == ("Express", "Ring twice.")
    assert (row.order.reference, row.order.payment.paid_at.second) == (None, 5)


def test_an_exports_tip_and_duties_agree_with_the_webhooks(read_entries):
    export = SHOPIFY_EXPORT.replace("52.00", "59.00").replace("7.00,,,\n", "7.00,,,4.00\n")
    export += "#1001,,,,,,,,,,,1,Tip,3.00,,false,false,,,,,,,,,0.00,,,,,\n"
    (row,) = read_entries(export, source="web")
    assert shown(row.order.charges, "kind", "amount") == [("duty", "4"), ("tip", "3")]
    more = {"line_items": [MUGS, CAP, TIP], "original_total_duties_set": money("4.00")}
    assert sale_of(row.order) == sale_of(shopify(**more, total_price="59.00"))


@pytest.mark.parametrize(
    ("amounts", "second_tax", "line", "shipping"),
    [
        ("8.00,7.20,61.20", "", "20", []),
        ("8.00,8.80,62.80", "", "20", [("20",)]),
        ("8.00,6.00,54.00", "", "20", []),
        ("8.00,8.10,62.10", "County Tax 2.5%", "22.5", []),
        ("8.00,4.00,58.00", "GB VAT 5%", None, []),
    ],
)
def test_an_exports_rate_is_kept_if_it_explains_the_tax(
    read_entries, amounts, second_tax, line, shipping
):
    export = SHOPIFY_EXPORT.replace("8.00,7.00,52.00,13.00", f"{amounts},4.00")
    order = read_entries(export.replace("7.00,,", f"7.00,{second_tax},"), source="web")[0].order
    assert shown(order.lines, "tax", "tax_percent") == [(None, line), ("0", None)]
    assert shown(order.charges, "tax_percent") == shipping


def test_woocommerces_lines_and_charges_keep_their_own_tax():
    order = from_woocommerce(WOO, "web")
    assert shown(order.lines, "tax", "tax_percent", "options") == [
        ("4", "20", {"Colour": "Black & white"}),
        ("0.5", "5", None),
    ]
    assert shown(order.charges, "kind", "name", "amount", "tax", "tax_percent") == [
        ("shipping", "Flat rate", "4", "0.8", "20"),
        ("fee", "Gift wrap", "2", "0.4", "20"),
        ("rounding", None, "0.01", "0", None),
    ]
    assert (order.ship_to.company, order.ship_to.phone) == ("Corner Cafe", "0113 496 0000")
    assert (order.shipping_method, order.note) == ("Flat rate", "Tom & Ada are away until noon.")
    assert order.payment.paid_at.isoformat() == "2026-01-10T02:30:40+00:00"


@pytest.mark.parametrize(
    ("changes", "taxes"),
    [
        ({"total_tax": "5.71"}, ["4.01", "0.5"]),
        (
            {"fee_lines": [woo_taxed("-3.00", "-0.45", 1)], "total_tax": "4.85", "total": "35.85"},
            ["3.6", "0.45"],
        ),
        ({"total_tax": "6.70", "total": "42.70"}, [None, None]),
    ],
)
def test_woocommerces_tax_in_all_decides(changes, taxes):
    order = from_woocommerce(WOO | changes, "web")
    assert shown(order.lines, "tax") == [(tax,) for tax in taxes]
    assert order.tax == Decimal(changes["total_tax"])


def test_a_woocommerce_line_of_no_product_is_custom():
    mugs, cap = WOO["line_items"]
    order = from_woocommerce(WOO | {"line_items": [mugs, cap | {"sku": None}]}, "web")
    assert shown(order.lines, "sku", "custom") == [("MUG", False), ("CUSTOM-1", True)]


SHOPIFY_DETAILS = [
    *("note", "po_number", "phone", "processed_at", "presentment_currency", "payment_terms"),
    *("payment_gateway_names", "total_tip_received", "original_total_duties_set"),
    *("shipping_address.company", "shipping_address.phone", "shipping_lines.0.title"),
    *(f"line_items.0.{name}" for name in ("tax_lines", "tax_lines.0.rate", "tax_lines.0.price")),
    *(f"line_items.0.{name}" for name in ("properties", "properties.0.name", "properties.0.value")),
    *(f"line_items.0.{name}" for name in ("discount_allocations", "duties", "requires_shipping")),
    *(f"shipping_lines.0.{name}" for name in EXPRESS if name.endswith("s")),
]
WOO_DETAILS = [
    *("customer_note", "date_paid_gmt", "shipping.company", "billing.phone", "shipping_lines"),
    *("tax_lines", "tax_lines.0.rate_percent", "fee_lines.0.name", "shipping_lines.0.total"),
    *(f"line_items.0.{name}" for name in ("total_tax", "taxes", "meta_data", "meta_data.0.key")),
]


@pytest.mark.parametrize(
    "junk",
    [None, [], [None], {"a": 1}, "", "x\0\t" * 9999, -1, "-0.5", 0.1234567891, 1e300, "NaN", True],
    ids=lambda junk: repr(junk)[:12],
)
@pytest.mark.parametrize(
    ("read", "payload", "paths"),
    [(from_shopify, SHOPIFY, SHOPIFY_DETAILS), (from_woocommerce, WOO, WOO_DETAILS)],
)
def test_no_detail_makes_an_order_unreadable(read, payload, paths, junk):
    for path in paths:
        damaged = inner = copy.deepcopy(payload)
        *steps, last = path.split(".")
        for step in steps:
            inner = inner[int(step) if step.isdigit() else step]
        inner[last] = junk
        assert sale_of(read(damaged, "web")) == sale_of(read(payload, "web")), path
