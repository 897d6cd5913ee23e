"""The pick list, and orders that may have shipped."""

from phaseboard.client import Client
from phaseboard.shop.fulfillment import holds
from tests.support.served_shop import ADDRESS, lines, refused


def test_the_pick_list_shows_what_is_left_and_flags_a_missing_address(shop_on_each_database):
    shop = shop_on_each_database
    shop.stock_up(MUG=10, CAP=10)
    shop.buy("B", lines(MUG=3, CAP=1), ship_to=ADDRESS)
    shop.buy("A", lines(MUG=1))
    shop.buy("unpaid", lines(MUG=1), payment={"method": "prepaid", "paid": False})
    shop.client.ship("B", id="1", carrier="DHL", tracking="JD1", lines=lines(MUG=2, CAP=1))
    page = shop.client.request("GET", "/v1/picks")
    assert [(p["id"], p["missing_address"], p["partly_shipped"]) for p in page["orders"]] == [
        ("B", False, True),
        ("A", True, False),
    ]
    assert page["totals"] == [{"sku": "MUG", "name": "Mug", "quantity": 2}]
    assert [p["id"] for p in shop.client.pages("/v1/picks", "orders", {"limit": 1})] == ["B", "A"]
    with refused("beyond_order"):
        shop.client.ship("B", id="2", lines=lines(MUG=2))
    shop.client.ship("B", id="2")
    shop.client.cancel("A")
    assert list(shop.client.picks()) == []
    assert [each["tracking"] for each in shop.detail("B")["shipments"]] == ["JD1", None]


def test_an_order_that_may_have_shipped_is_not_cancelled_until_someone_has_looked(shop):
    shop.stock_up(MUG=10)
    for id in "AB":
        shop.buy(id, lines(MUG=1))
    assert shop.board.wait(shop.board.engine.board.write(holds.mark_possibly_shipped, ["A", "B"]))
    page = shop.client.request("GET", "/v1/picks")
    assert ([p["possibly_shipped"] for p in page["orders"]], page["totals"]) == ([True] * 2, [])
    with refused("possibly_shipped"):
        shop.client.cancel("A")
    with Client(shop.client.url, shop.client.create_token("dock", "warehouse")) as dock:
        dock.release("A")
        dock.ship("B", id="found")
    shop.order("A").cancel().expect("cancelled")
    assert (list(shop.client.holds()), shop.stock()) == ([], (9, 0))
