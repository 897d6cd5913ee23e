"""An App's own tables: migrating them, and not erasing round them."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import sqlalchemy as sa

from phaseboard import App, Conflict, Database, Misconfigured
from phaseboard.api.erasure import ErasureRequest, erase
from phaseboard.ext.cases import Caller, Eraser
from phaseboard.ext.sql import Key, Schema, column, insert, table
from phaseboard.shop.orders.model import Order
from phaseboard.storage import app_schemas, schema
from phaseboard.storage.app_schemas import StoredSchema
from phaseboard.testing import TestBoard
from tests.storage.claims_app import Claim, add_note, claims_app, create_claims
from tests.support.audits import sql
from tests.support.shops import order, shop_app, stock_up


def migrate(url, *migrations):
    with closing(Database(url)) as database:
        database.alter(schema.migrate, [Schema("expenses", migrations)])
        return database.transact(app_schemas.read)["expenses"]


def erase_customer(board, **more):
    asked = ErasureRequest(value="c7", **more)
    return board.wait(erase(board.engine, Caller("test", "admin"), asked))["cases"]


def test_each_start_runs_the_migrations_that_are_missing(database_url):
    with TestBoard(claims_app(create_claims), database_url=database_url) as board:
        sql(board, "INSERT INTO claims VALUES ('old')")
    with TestBoard(claims_app(create_claims, add_note), database_url=database_url) as board:
        sql(board, "INSERT INTO claims VALUES ('new', NULL)")
        board.restart()
        assert set(sql(board, "SELECT * FROM claims")) == {
            ("old", "from before notes"),
            ("new", None),
        }
        stored = board.engine.database.transact(app_schemas.read)
    assert stored == {"expenses": StoredSchema("expenses", 2, ["claims"], ["claim"])}
    with pytest.raises(Misconfigured, match=r"version 2 of the schema 'expenses'.*Upgrade the App"):
        TestBoard(claims_app(create_claims), database_url=database_url)


def test_processes_that_start_together_run_a_migration_once(database_url):
    runs = []
    with ThreadPoolExecutor(4) as threads:
        starts = [threads.submit(migrate, database_url, create_claims, runs.append) for _ in "1234"]
    assert ([start.result().version for start in starts], len(runs)) == ([2] * 4, 1)


def test_a_migration_that_fails_is_named_and_changes_nothing(database_url):
    def slip(op):
        op.execute("UPDATE clams SET note = ''")

    migrate(database_url, create_claims)
    with pytest.raises(
        Misconfigured, match=r"Migration 3 \(slip\) of the schema 'expenses'.*clams"
    ):
        migrate(database_url, create_claims, add_note, slip)
    assert migrate(database_url, create_claims, add_note).version == 2


def test_the_record_follows_tables_that_are_renamed_or_dropped(database_url):
    steps = [
        create_claims,
        lambda op: op.create_table("drafts", column("id", Key)),
        lambda op: op.rename_table("claims", "expense_claims"),
        lambda op: op.drop_table("drafts"),
    ]
    assert migrate(database_url, *steps[:2]).tables == ["claims", "drafts"]
    assert migrate(database_url, *steps).tables == ["expense_claims"]


def test_altering_a_table_keeps_the_rows_that_refer_to_it(database_url):
    def create_receipts(op):
        claim = sa.Column("claim", Key, sa.ForeignKey("claims.id", ondelete="CASCADE"))
        op.create_table("receipts", claim)
        op.execute("INSERT INTO claims VALUES ('c1')")
        op.execute("INSERT INTO receipts VALUES ('c1')")

    def require_note(op):
        with op.batch_alter_table("claims") as claims:
            claims.alter_column("note", nullable=False)

    steps = [create_claims, create_receipts, add_note, require_note]
    with pytest.raises(Misconfigured, match="receipts"):
        migrate(database_url, *steps, lambda op: op.execute("INSERT INTO receipts VALUES ('c2')"))
    with TestBoard(claims_app(*steps), database_url=database_url) as board:
        assert sql(board, "SELECT * FROM receipts") == [("c1",)]
        assert sql(board, "DELETE FROM claims", "SELECT * FROM receipts") == []


def test_two_schemas_of_one_name_are_refused():
    with pytest.raises(Misconfigured, match="two schemas named 'shop'"):
        TestBoard(App.merge(shop_app(), claims_app(create_claims, name="shop")))


@pytest.mark.parametrize("name", ["orders", "cases"])
def test_a_table_whose_name_is_taken_is_refused(database_url, name):
    app = claims_app(lambda op: op.create_table(name, column("id", Key)))
    with pytest.raises(Misconfigured, match=rf"'expenses'.*{name}.*choose another name"):
        TestBoard(App.merge(shop_app(), app), database_url=database_url)


def test_a_schema_takes_a_list_of_functions():
    with pytest.raises(Misconfigured, match="a list of functions"):
        Schema("expenses", create_claims)


def test_a_start_with_nothing_to_migrate_does_not_import_alembic(open_board, sqlite_url):
    open_board(shop_app(), database_url=sqlite_url).close()
    program = f"""
import sys
from phaseboard.shop.app import order_app
from phaseboard.shop.settings import ShopSettings
from phaseboard.testing import TestBoard
with TestBoard(order_app(ShopSettings()), database_url={sqlite_url!r}):
    print("alembic" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", program]).split()[-1] == b"False"


def test_an_erasure_is_refused_while_an_app_that_has_tables_is_not_loaded(database_url):
    claims, both = claims_app(create_claims), App.merge(shop_app(), claims_app(create_claims))
    with TestBoard(shop_app(), database_url=database_url) as board:
        stock_up(board)
        board.run(Order(**order("o1"), customer={"id": "c7"}), id="o1").expect("confirmation")
        sql(board, """UPDATE orders SET ship_to = '{"line1": "1 Elm Street"}'""")
        board.wait(board.engine.catch_up())
    with TestBoard(claims, database_url=database_url) as board:
        board.run(Claim(customer="c7"), id="ours")
        for dry_run in (True, False):
            with pytest.raises(Conflict, match=r"'order'.*'shop'.*Start the server with that App"):
                erase_customer(board, dry_run=dry_run)
        one_case = ErasureRequest(case="claim/ours", dry_run=True)
        assert board.wait(erase(board.engine, Caller("test", "admin"), one_case))["cases"] == 1
    with TestBoard(both, database_url=database_url) as board:
        assert erase_customer(board) == 2
        assert sql(board, "SELECT ship_to FROM orders") == [(None,)]


def test_an_apps_cases_can_be_erased_without_an_app_that_only_ran_beside_it(sqlite_url):
    claims = claims_app(create_claims)
    with TestBoard(App.merge(shop_app(), claims), database_url=sqlite_url) as board:
        board.run(Claim(customer="c7"))
        board.wait(board.engine.catch_up())
    with TestBoard(claims, database_url=sqlite_url) as board:
        assert erase_customer(board) == 1


def test_a_table_can_be_declared_again(open_board):
    board = open_board(claims_app(create_claims))
    declared = [table("claims", column("id", Key, primary_key=True)) for _ in range(2)]
    for number, claims in enumerate(declared):
        board.engine.database.transact(insert, claims, [{"id": str(number)}])
    assert sql(board, "SELECT id FROM claims") == [("0",), ("1",)]


def test_a_migration_that_raises_anything_is_named_and_changes_nothing(sqlite_url):
    def divide(op):
        return 1 / 0

    with pytest.raises(Misconfigured, match=r"Migration 2 \(divide\).*ZeroDivisionError"):
        migrate(sqlite_url, create_claims, divide)
    assert migrate(sqlite_url, create_claims).version == 1


@pytest.mark.parametrize(("erasers", "notes"), [([], 1), ([Eraser()], 0)])
def test_an_erasure_says_that_it_leaves_the_tables_of_an_app_with_no_eraser(
    open_board, erasers, notes
):
    app = claims_app(create_claims)
    app.add(*erasers)
    board = open_board(app)
    board.run(Claim(customer="c7"))
    done = board.wait(erase(board.engine, Caller("test", "admin"), ErasureRequest(value="c7")))
    assert len([note for note in done["notes"] if "'expenses' are left" in note]) == notes
