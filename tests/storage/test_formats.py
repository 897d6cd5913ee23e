"""Stored data of every format opens under today's code, and newer data is refused."""

import pkgutil
import re
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

import phaseboard
from phaseboard.contracts.errors import Misconfigured
from phaseboard.shop.fulfillment.picking import release_holds
from phaseboard.storage.rows import metadata
from phaseboard.storage.schema import REVISIONS
from phaseboard.testing import TestBoard
from tests.storage.make_backup import BACKUPS, NOW
from tests.support.audits import back_up, restore, restored_board, sql
from tests.support.promises import check_board
from tests.support.shops import shop_app, stock, stock_up


def test_the_migrations_make_exactly_the_declared_tables(stocked_board):
    for module in pkgutil.walk_packages(phaseboard.__path__, "phaseboard."):
        if re.search(r"= (rows\.)?table\(", Path(find_spec(module.name).origin).read_text()):
            import_module(module.name)
    with stocked_board.engine.database.connect() as conn:
        assert compare_metadata(MigrationContext.configure(conn), metadata) == []


@pytest.mark.parametrize("revision", REVISIONS)
def test_a_stored_shop_goes_on_selling(revision, database_url, tmp_path):
    url = restore(BACKUPS / f"{revision}.backup", tmp_path / "data", database_url)
    with restored_board(shop_app(), url, now=NOW, partitions=2) as board:
        case = lambda id: board.case(id, workflow="order")  # noqa: E731
        case("sold").expect("confirmation")
        case("erased").expect("confirmation")
        case("declined").expect("failed", reason="declined")
        case("waiting").expect("payment_processing", waiting_on="approval").approve()
        stock_up(board, 1000)
        case("parked").expect("inventory_check", status="parked").retry()
        for id in ("ready", "waiting", "parked"):
            board.wait(board.engine.board.write(release_holds, id, "test"))
            board.settle()
            case(id).expect("confirmation")
        assert (stock(board), check_board(board)["charges"]) == ((448, 0), 4)


def test_a_newer_database_is_refused(stocked_board, tmp_path):
    sql(stocked_board, "UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(Misconfigured, match="Upgrade phaseboard"):
        TestBoard(shop_app(), database_url=stocked_board.config.database_url)
    with pytest.raises(Misconfigured, match="Upgrade phaseboard"):
        back_up(stocked_board, tmp_path / "backup")
    assert list(tmp_path.iterdir()) == []
