"""The checker of the promises can fail: each kind of damage is named."""

import pytest
import sqlalchemy as sa

from phaseboard.testing import TestBoard
from tests.support.promises import BrokenPromises, Told, check_board
from tests.support.shops import buy, shop_app, stock_up

DAMAGE = {
    "1 stuck": "UPDATE cases SET status = 'ready' WHERE key = 'order/sold'",
    "1 not_in_register": "DELETE FROM cases WHERE key = 'order/sold'",
    "2 illegal_transition": """UPDATE audit
        SET entries = replace(entries, '"to":"payment_processing"', '"to":"fulfillment"')""",
    "3 not_approved": "UPDATE audit SET entries = replace(entries, 'reserve_stock', 'ship_order')",
    "3 wrong_amount": "UPDATE sandbox_payments SET amount_minor = 1",
    "4 charge_unknown_to_us": "UPDATE sandbox_payments SET id = id || 'x'",
    "4 shipped_twice": """UPDATE shipments SET lines = '{"MUG": 3}'""",
    "4 shipped_unpaid": "UPDATE sandbox_payments SET state = 'voided'",
    "5 money_kept": "UPDATE sandbox_payments SET refunds = '{}'",
    "5 stock_held": "DELETE FROM movements WHERE kind = 'release'",
    "5 stock": "UPDATE products SET on_hand = on_hand + 1",
    "6 removed": "DELETE FROM audit WHERE seq = 1",
}


@pytest.fixture
def traded_board(database_url):
    """The shop's TestBoard with a sold, a declined and a refunded order, on each database."""
    with TestBoard(shop_app(), database_url=database_url, partitions=2) as board:
        stock_up(board)
        buy(board, "declined", token="declined")
        refunded = buy(board, "refunded")
        for agent in ("validation", "inventory", "payment"):
            board.step(agent)
        buy(board, "sold")
        refunded.cancel()
        yield board


def test_each_kind_of_damage_is_named(traded_board):
    seen = check_board(traded_board, Told({"sold"}, {"refunded"}, {"declined": "failed"}))
    assert (seen["cases"], seen["charges"], seen["refunded_charges"]) == (3, 2, 1)

    for rule, statement in DAMAGE.items():
        table = statement.split()[1 if statement.startswith("UPDATE") else 2]
        run(traded_board, f"CREATE TABLE kept AS SELECT * FROM {table}", statement)
        with pytest.raises(BrokenPromises) as broken:
            check_board(traded_board)
        assert rule in broken.value.counts
        run(traded_board, f"DELETE FROM {table}", f"INSERT INTO {table} SELECT * FROM kept")
        run(traded_board, "DROP TABLE kept")

    untrue = Told({"never"}, {"sold"}, {"refunded": "failed"}, {"sold": "approve"})
    with pytest.raises(BrokenPromises) as broken:
        check_board(traded_board, untrue)
    assert broken.value.counts.keys() == {
        "1 lost",
        "1 outcome_changed",
        "5 cancel_ignored",
        "6 decision_not_logged",
    }


def run(board, *statements):
    def execute(conn: sa.Connection):
        for statement in statements:
            conn.exec_driver_sql(statement)

    board.engine.database.transact(execute)
