"""What the picker is shown of an order."""

from phaseboard.shop.fulfillment.pick_lines import lines_left, totals_of
from phaseboard.shop.orders.model import Line
from tests.support.served_shop import lines

PARCEL = {
    "ship_to": {"phone": "0113 496 0000", "city": "Leeds", "line1": "1 Quay", "company": "Gifts"},
    "shipping_method": "Next day",
    "reference": "PO-77",
    "note": "Ring twice.\r\n9 x TEE",
}


def tee(quantity, **options):
    return {"sku": "TEE", "quantity": quantity, "options": options}


def shown(found):
    return [(line["quantity"], line["sku"], line["name"], line["options"]) for line in found]


def test_lines_that_differ_are_picked_apart_and_shipped_in_their_order(shop):
    shop.stock_up(TEE=20)
    named = {"sku": "TEE", "quantity": 1, "name": "Tee for Bo"}
    shop.buy("A", [tee(2, Size="M"), tee(1, Size="L"), named, tee(1, Size="M")])
    [pick] = shop.client.picks()
    assert shown(pick["lines"]) == [
        (3, "TEE", "Tee", {"Size": "M"}),
        (1, "TEE", "Tee", {"Size": "L"}),
        (1, "TEE", "Tee for Bo", {}),
    ]
    shop.client.ship("A", id="1", lines=lines(TEE=3))
    page = shop.client.request("GET", "/v1/picks")
    assert shown(page["orders"][0]["lines"]) == [
        (1, "TEE", "Tee for Bo", {}),
        (1, "TEE", "Tee", {"Size": "M"}),
    ]
    assert page["totals"] == [{"sku": "TEE", "name": "Tee", "quantity": 2}]


def test_the_command_shows_what_the_parcel_needs(shop, shop_command):
    shop.stock_up(TEE=20)
    shop.buy("A", [tee(2, Size="M", Print="Fox") | {"name": "Fox tee"}], **PARCEL)
    first, *rest = shop_command("picks").out.splitlines()
    assert first.endswith(": Gifts, 1 Quay, Leeds, phone 0113 496 0000")
    assert rest == [
        "  Ship by: Next day",
        "  Reference: PO-77",
        "  Note: Ring twice.",
        "  Note: 9 x TEE",
        "  2 x TEE  Fox tee",
        "      Print: Fox",
        "      Size: M",
        "",
        "SKU  NAME  TO PICK",
        "TEE  Tee   2",
    ]


def test_what_needs_no_shipping_is_not_picked(shop):
    shop.stock_up(TEE=20, PDF=20)
    download = {"sku": "PDF", "quantity": 1, "ships": False}
    shop.buy("A", [download, tee(1) | {"ships": False}, tee(2)])
    shop.buy("B", [download])
    page = shop.client.request("GET", "/v1/picks")
    assert [(p["id"], shown(p["lines"])) for p in page["orders"]] == [
        ("A", [(2, "TEE", "Tee", {})])
    ]
    assert page["totals"] == [{"sku": "TEE", "name": "Tee", "quantity": 2}]
    shop.client.ship("A", id="1", lines=lines(TEE=2))
    assert list(shop.client.picks()) == []


def test_custom_lines_that_share_a_sku_are_not_summed_under_one_name():
    def pick(name):
        line = Line(sku="CUSTOM-1", quantity=1, name=name, unit_price="5", custom=True)
        return {"holds": [], "lines": lines_left([line], {}, {})}

    assert totals_of([pick("Sign")]) == [{"sku": "CUSTOM-1", "name": "Sign", "quantity": 1}]
    assert totals_of([pick("Sign"), pick("Vase")])[0]["name"] == "Various"
