"""Stores a small shop in today's format: `python -m tests.storage.make_backup`.

Run it before adding a migration. Keep the files of earlier formats, for test_formats.py to open.
"""

from datetime import UTC, datetime
from pathlib import Path

from phaseboard.api.erasure import ErasureRequest, erase
from phaseboard.engine.access import Caller
from phaseboard.shop.orders.model import Order
from phaseboard.storage.schema import REVISIONS
from phaseboard.testing import TestBoard
from tests.support.audits import back_up
from tests.support.shops import buy, order, shop_app, stock_up

BACKUPS = Path(__file__).parent / "backups"
NOW = datetime(2027, 1, 4, 12, tzinfo=UTC)


def main():
    with TestBoard(shop_app(), now=NOW, partitions=2) as board:
        stock_up(board, 100)
        buy(board, "sold")
        buy(board, "declined", token="declined")
        buy(board, "waiting", 50)
        board.run(Order(**order("parked", 500) | {"payment": {"method": "prepaid"}}), id="parked")
        board.run(Order(**order("erased"), customer={"id": "c7"}), id="erased")
        board.wait(erase(board.engine, Caller("test", "admin"), ErasureRequest(value="c7")))
        buy(board, "ready")
        BACKUPS.mkdir(exist_ok=True)
        back_up(board, BACKUPS / f"{REVISIONS[-1]}.backup").chmod(0o644)


if __name__ == "__main__":
    main()
