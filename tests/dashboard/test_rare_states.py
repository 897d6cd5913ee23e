"""Pages in states that are hard to come by, on both databases."""

from contextlib import AsyncExitStack, contextmanager

import httpx

from phaseboard.api import erasure
from phaseboard.api.app import create_api
from phaseboard.api.settings import ApiSettings
from phaseboard.contracts.errors import Outage
from phaseboard.dashboard.app import mount
from phaseboard.dashboard.links import sign_in_link
from phaseboard.engine.access import Caller
from phaseboard.jobs import store
from phaseboard.shop.fulfillment import holds
from phaseboard.shop.orders.model import Order
from phaseboard.shop.payment.providers.sandbox import Sandbox
from phaseboard.storage import rows
from tests.support.shops import buy, order, shop_board

TOKEN = "the-admin-token-of-the-tests"


@contextmanager
def reading(board):
    """Yields a function from an address to the text of its page."""
    api = create_api(board.app, board.config, ApiSettings(token=TOKEN))
    mount(api)
    stack, transport = AsyncExitStack(), httpx.ASGITransport(api)
    http = httpx.AsyncClient(transport=transport, base_url="http://localhost")
    board.wait(stack.enter_async_context(api.router.lifespan_context(api)))
    try:
        board.wait(http.get(sign_in_link("", TOKEN)))
        yield lambda address: board.wait(http.get(address)).raise_for_status().text
    finally:
        board.wait(stack.aclose())


def test_an_unknown_payment_a_hold_and_books_that_differ_need_a_person(database_url, monkeypatch):
    async def silent(*_):
        raise Outage("provider_down", "The provider is silent.")

    settings = {"shipping": "warehouse"}
    with shop_board(settings=settings, database_url=database_url) as board, reading(board) as read:
        buy(board, "held")
        board.settle()
        board.wait(board.engine.board.write(holds.mark_possibly_shipped, ["held"]))
        checked = store.new("reconcile-1", "reconcile", {}, 1) | {"state": "done"}
        checked["result"] = {"count": 1, "findings": ["One mug too many."]}
        board.engine.database.transact(rows.insert, store.jobs, [checked])
        with monkeypatch.context() as patch:
            patch.setattr(Sandbox, "confirm", silent)
            buy(board, "unknown")
            for agent in ("validation", "inventory", "payment"):
                board.step(agent)
            assert "1 on hold, 1 unsettled" in read("/")
            needs = read("/needs")
            assert "The provider is silent." in needs and "One mug too many." in needs
            assert "will try payment processing again" in read("/cases/order/unknown")
        for page in (needs, read("/shipping"), read("/cases/order/held")):
            assert "Release the hold on held" in page


def test_the_board_counts_what_happened_and_an_erased_order_is_still_shown(database_url):
    with shop_board(100, database_url=database_url) as board, reading(board) as read:
        board.run(Order(**order(1), customer={"id": "c7", "name": "Secret Name"}), id="1")
        board.run(Order(**order(2, token="declined")), id="2")
        board.run(Order(**order(3, 50), customer={"id": "c7"}), id="3").reject(note="Secret Name")
        for span in ("15m", "1h", "24h"):
            page = read(f"/?span={span}")
            assert "1 ended well and 2 failed or stopped" in page
            assert f"validating → inventory_check: 3 in the last {span}" in page
        assert "25.00" in read("/export?kind=orders")
        assert "Secret Name" in read("/cases/order/1")
        board.wait(
            erasure.erase(
                board.engine, Caller("admin", "admin"), erasure.ErasureRequest(value="c7")
            )
        )
        for address in ("/cases/order/1", "/cases/order/3", "/cases/order"):
            assert "Secret Name" not in read(address)
