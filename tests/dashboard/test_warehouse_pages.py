"""The pick list, and the forms that correct tracking and release many holds."""

from phaseboard.shop.fulfillment import holds
from phaseboard.shop.fulfillment.shipping import shipments_of
from phaseboard.shop.orders.model import Order
from tests.support.shops import buy, order, shop_app, stock_up


def test_the_pick_list_shows_what_a_parcel_needs_as_text(open_pages):
    board, web = open_pages(shop_app(shipping="warehouse"), "warehouse")
    stock_up(board)
    given = order("A") | {"note": "Ring.\n<b>Twice</b>", "shipping_method": "Next day"}
    given["ship_to"] = {"company": "Gifts", "line1": "1 Quay", "city": "Hull", "phone": "0113"}
    given["lines"][0] |= {"name": "Fox mug", "options": {"Text": "<Bo>"}}
    board.submit(Order(**given, reference="PO-77"), id="A", workflow="order")
    board.settle()
    page = web.get("/shipping").text
    for text in ("Gifts, 1 Quay, Hull, phone 0113", "Next day", "PO-77", "Fox mug", "&lt;Bo&gt;"):
        assert text in page
    assert "Ring.\n&lt;b&gt;Twice" in page
    assert "No full address" not in page


def test_a_form_corrects_the_tracking(open_pages):
    board, web = open_pages(shop_app(), "warehouse")
    stock_up(board)
    buy(board, "A")
    board.settle()
    form = {"shipment": "(automatic)", "carrier": "DHL", "tracking": " JD1 "}
    for _ in range(2):
        assert "The tracking is corrected." in web.post("/cases/order/A/tracking", data=form).text
    [shipment] = board.wait(board.engine.read(shipments_of, "A"))
    assert (shipment.carrier, shipment.tracking) == ("DHL", "JD1")
    assert len(board.case("A", "order").events("tracking_corrected")) == 1


def test_held_orders_are_released_by_choice_or_all_at_once(open_pages):
    board, web = open_pages(shop_app(), "warehouse")
    stock_up(board)
    board.wait(board.engine.write(holds.mark_possibly_shipped, list("ABCD")))
    for id in "ABCD":
        buy(board, id)
    board.settle()
    assert "Release all possibly shipped" in web.get("/needs").text
    assert "Choose the orders" in web.post("/holds/release").text
    assert "Released 1 order." in web.post("/holds/release", data={"chosen": "A"}).text
    said = web.post("/holds/release", data={"chosen": ["A", "B"]}).text
    assert "Released 1 of 2 orders. Order A is not on hold." in said
    assert (
        "Released 2 orders." in web.post("/holds/release", data={"code": "possibly_shipped"}).text
    )
    board.settle()
    for id in "ABCD":
        board.case(id, "order").expect("confirmation")
