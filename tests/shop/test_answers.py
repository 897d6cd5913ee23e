"""The client's types for the shop say what the server really sends."""

from pydantic import TypeAdapter

from phaseboard import client as types
from tests.support.served_shop import ADDRESS, lines


def test_each_answer_of_the_shop_has_exactly_the_fields_of_its_type(shop):
    client = shop.client
    shop.stock_up(MUG=9)
    shop.buy("A", lines(MUG=3), customer={"id": "c7"}, ship_to=ADDRESS)
    shop.buy("B", lines(MUG=1), "invoice")
    edited = {"id": "B", "currency": "USD", "lines": lines(MUG=2), "payment": {"method": "invoice"}}
    answers = [
        (list[types.ProductOutcome], client.put_products([{"sku": 7}])),
        (list[types.Product], client.receive(lines(MUG=1), id="in")),
        (types.CustomerStanding, client.put_customer("c8", blocked=True)),
        (types.ShipTo, client.correct_address("A", {"line1": "2 Mill Lane"})),
        (types.Shipment, client.ship("A", id="1", lines=lines(MUG=2))),
        (types.Credit, client.take_return("A", lines(MUG=1), id="back")),
        (list[types.ReportOutcome], client.report_orders([edited], source=True)),
        (types.Picks, client.request("GET", "/v1/picks")),
        (types.HeldOrders, client.request("GET", "/v1/holds")),
        (types.ReleasedHolds, client.release("B")),
        (types.Order, client.order("A")),
        (types.OrderDetail, shop.detail("A")),
    ]
    for kind, answer in answers:
        assert answer and TypeAdapter(kind).validate_python(answer, strict=True) == answer
