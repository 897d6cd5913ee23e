import pytest

from phaseboard.client import Client
from phaseboard.shop.app import order_app
from phaseboard.shop.settings import ShopSettings
from phaseboard.testing import TestBoard
from tests.support.api_server import serving


@pytest.mark.parametrize(
    ("card", "next_phase"), [("declined", "stock_release"), ("ok", "fulfillment")]
)
def test_a_stand_in_for_the_payment_agent_cannot_report_a_payment(card, next_phase):
    app = order_app(ShopSettings(payments="sandbox"))
    with TestBoard(app) as board, serving(board) as admin:
        admin.put_product("MUG", name="Mug", price="12.50", currency="USD", tracked=False)
        lines, payment = [{"sku": "MUG", "quantity": 2}], {"method": "card", "token": card}
        admin.submit_order({"id": "1", "currency": "USD", "lines": lines, "payment": payment})
        board.step("validation")
        board.step("inventory")
        with Client(admin.url, admin.create_token("outsider", "agent", agent="payment")) as agent:
            ended = agent.submit_result(agent.claim()["lease"], {"method": "card"})
        assert ended["current_phase"] == next_phase
        assert admin.order("1")["payment"]["charged"] == ("25.00" if card == "ok" else "0.00")
