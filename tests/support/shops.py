"""The order App on a TestBoard, with products to sell."""

from contextlib import contextmanager

from phaseboard.shop.app import order_app
from phaseboard.shop.inventory import catalog
from phaseboard.shop.orders.model import Order
from phaseboard.shop.settings import ShopSettings
from phaseboard.testing import TestBoard
from tests.support.promises import check_board

SETTINGS = {"payments": "sandbox", "shipping": "auto", "approval_limits": "USD=500"}


def shop_app(**settings):
    return order_app(ShopSettings(**SETTINGS | settings))


def product(sku="MUG", on_hand=10):
    return {"sku": sku, "name": sku, "price": "12.50", "currency": "USD", "on_hand": on_hand}


def order(id, quantity=2, token="ok", sku="MUG"):
    payment = {"method": "card", "token": token} if token else {"method": "invoice"}
    lines = [{"sku": sku, "quantity": quantity}]
    return {"id": str(id), "currency": "USD", "lines": lines, "payment": payment}


def stock_up(board, on_hand=10):
    counted = [catalog.Counted(**product(on_hand=on_hand))]
    board.wait(board.engine.board.write(catalog.save_products, counted, True, "test"))


def stock(board):
    """How many mugs are on hand, and how many of those are reserved."""
    found = board.wait(board.engine.database.read(catalog.product, "MUG"))
    return found["on_hand"], found["reserved"]


def buy(board, id, *details, **more):
    """Submit an order, and leave it ready."""
    return board.submit(Order(**order(id, *details, **more)), id=str(id), workflow="order")


@contextmanager
def shop_board(on_hand=10, settings=None, **options):
    """On two partitions. The promises are checked at the end."""
    with TestBoard(shop_app(**settings or {}), **{"partitions": 2} | options) as board:
        stock_up(board, on_hand)
        yield board
        board.settle()
        check_board(board)
