"""Stored data of every format opens under today's code, and newer data is refused."""

import json
import pkgutil
import re
import sqlite3
from contextlib import closing
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest
import sqlalchemy as sa

import phaseboard
from phaseboard.contracts.errors import Misconfigured
from phaseboard.shop.fulfillment.holds import release_holds
from phaseboard.shop.schema import shop_schema
from phaseboard.storage import app_schemas, schema
from phaseboard.storage.database import Database
from phaseboard.storage.schema import REVISIONS
from phaseboard.testing import TestBoard
from tests.storage.make_backup import BACKUPS, NOW
from tests.support.audits import another_database, back_up, restore, restored_board, sql
from tests.support.promises import check_board
from tests.support.shops import buy, shop_app, stock, stock_up
from tests.support.small_app import small_app

RELEASED_TABLES = {
    "products", "customers", "orders", "backorders", "credit_notes", "source_orders", "movements",
    "shipments", "payments", "sandbox_payments", "provider_events", "file_chunks",
}  # fmt: skip
SHOP_TABLES = RELEASED_TABLES | {"book_entries", "book_calendar", "book_months", "erased_orders"}
SHOP_TABLES |= {"provider_checks", "provider_verdicts"}
_POSTGRES_SHAPE = """
SELECT relname, concat_ws(' ', rank() OVER (PARTITION BY t.oid ORDER BY attnum), attname,
    format_type(atttypid, atttypmod), attnotnull,
    attcollation::regcollation, attstorage, attidentity, pg_get_expr(adbin, adrelid), reloptions)
FROM pg_class t JOIN pg_attribute ON attrelid = t.oid AND attnum > 0 AND NOT attisdropped
    LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
WHERE relnamespace = 'public'::regnamespace AND relkind = 'r'
UNION SELECT conrelid::regclass::text, conname || ' ' || pg_get_constraintdef(oid)
FROM pg_constraint WHERE connamespace = 'public'::regnamespace
UNION SELECT tablename, indexdef FROM pg_indexes WHERE schemaname = 'public'
"""


def shape(conn):
    """All that the database itself says of its tables, as (table, fact)."""
    if conn.dialect.name == "postgresql":
        facts = set(conn.execute(sa.text(_POSTGRES_SHAPE)))
    else:
        made = conn.execute(sa.text("SELECT tbl_name, coalesce(sql, name) FROM sqlite_master"))
        # ALTER TABLE spaces its column otherwise than CREATE TABLE does.
        facts = {(table, re.sub(r"\s", "", text)) for table, text in made}
    return {(table, fact) for table, fact in facts if table != "alembic_version"}


def declared_tables():
    for module in pkgutil.walk_packages(phaseboard.__path__, "phaseboard."):
        if re.search(r"= (rows\.)?table\(", Path(find_spec(module.name).origin).read_text()):
            found = vars(import_module(module.name)).values()
            yield from (each for each in found if isinstance(each, sa.Table))


def table_names(board):
    return set(sa.inspect(board.engine.database.engine).get_table_names())


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_a_new_database_equals_an_upgraded_one_and_the_declared_tables(kind, request, tmp_path):
    def new(conn):
        schema.migrate(conn, [shop_schema(ZoneInfo("UTC"))])

    def upgraded(conn):
        schema.upgrade(conn, "0001")
        schema.migrate(conn, [shop_schema(ZoneInfo("UTC"))])

    def declared(conn):
        for table in set(declared_tables()):
            table.create(conn)

    shapes, records = {}, {}
    for make in (new, upgraded, declared):
        url = another_database(request, kind) or f"sqlite:///{tmp_path / make.__name__}"
        with closing(Database(url)) as database:
            database.alter(make)
            shapes[make] = database.transact(shape)
            records[make] = database.transact(app_schemas.read)
    assert shapes[new] == shapes[upgraded] == shapes[declared]
    assert records[new] == records[upgraded]
    assert set(records[new]["shop"].tables) == SHOP_TABLES
    facts = " ".join(fact for _, fact in shapes[new])
    special = ["WITHOUTROWID"] if kind == "sqlite" else ["toast_tuple_target=8160", '"C"']
    assert all(word in facts for word in ("never_oversold", "orders_on_hold", "WHERE", *special))


def test_without_orders_a_new_database_has_no_shop_table_until_it_sells(database_url):
    with TestBoard(small_app(), database_url=database_url) as board:
        engines = table_names(board)
        assert not engines & SHOP_TABLES
    with TestBoard(shop_app(), database_url=database_url) as board:
        assert table_names(board) == engines | SHOP_TABLES
        stock_up(board)
        sold = buy(board, "sold")
        board.settle()
        sold.expect("confirmation")
        board.wait(board.engine.catch_up())
    with TestBoard(small_app(), database_url=database_url) as board:
        assert sql(board, "SELECT on_hand FROM products") == [(8,)]


@pytest.mark.parametrize("shop_has_run", [True, False])
def test_an_upgrade_without_orders_keeps_the_shops_tables(database_url, shop_has_run):
    started = shop_app().tables if shop_has_run else ["order@1"]  # which is then a user's own
    with closing(Database(database_url)) as database:
        database.alter(schema.upgrade, "0001")
        add = sa.text("INSERT INTO workflow_tables VALUES (:name, '{}')")
        database.transact(lambda conn: conn.execute(add, [{"name": name} for name in started]))
        database.alter(schema.migrate)
        assert set(sa.inspect(database.engine).get_table_names()) > RELEASED_TABLES
        shop = database.transact(app_schemas.read)["shop"]
    assert (shop.version, shop.workflows) == (1, sorted(shop_app().workflows) * shop_has_run)


def test_an_upgrade_gives_every_case_the_code_of_its_reason(database_url):
    def said(code, message="Why"):
        return json.dumps({"code": code, "message": message}, ensure_ascii="\ud800" in message)

    odd = 'a "quoted" \\ 100% :name_ é 😀'
    cases = {  # the problem, the reason, and the code to be found
        "none": (None, None, None),
        "reason": (None, said("declined"), "declined"),
        "both": (said("stuck"), said("declined"), "stuck"),
        "odd code": (None, said(odd), odd),
        "empty code": (None, said(""), ""),
        "number": (None, said(404), "404"),
        "NUL": (said("nul", "a\0b"), None, "nul"),
        "half a pair": (said("half", "\ud800"), None, "half"),
        "code last": (None, '{"message": "{\\"code\\":\\"decoy\\"}", "code": "last"}', "last"),
    } | {f"many/{n}": (None, said(f"code {n % 3}"), f"code {n % 3}") for n in range(5100)}
    add = sa.text(
        'INSERT INTO cases (key, workflow, table_name, "partition", run, accepted_us, phase,'
        " status, problem, reason) VALUES (:key, 'w', 'w@1', 0, 1, 0, 'p', 'done', :p, :r)"
    )
    rows = [{"key": key, "p": problem, "r": reason} for key, (problem, reason, _) in cases.items()]
    with closing(Database(database_url)) as database:
        database.alter(schema.upgrade, "0001")
        database.transact(lambda conn: conn.execute(add, rows))
        database.alter(schema.migrate)
        with database.connect() as conn:
            found = conn.execute(sa.text("SELECT key, reason_code FROM cases")).all()
    assert dict(found) == {key: code for key, (_, _, code) in cases.items()}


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


def test_an_old_sqlite_is_refused(sqlite_url, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    monkeypatch.setattr(sqlite3, "sqlite_version", "3.34.1")
    with pytest.raises(Misconfigured, match=r"SQLite 3\.34\.1 is too old.*3\.35 or later"):
        Database(sqlite_url)
