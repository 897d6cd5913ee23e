"""A backup holds every App's tables, and gives them back exactly or not at all."""

import sys
from contextlib import closing
from datetime import UTC, date, datetime, time
from decimal import Decimal
from types import SimpleNamespace
from uuid import UUID

import pytest
import sqlalchemy as sa

from phaseboard import Database, Misconfigured
from phaseboard.ext.sql import Key, RestoreHook, column
from phaseboard.storage.schema import REVISIONS
from phaseboard.testing import TestBoard
from tests.storage.claims_app import Claim, add_note, claims_app, create_claims
from tests.storage.make_backup import BACKUPS
from tests.support.audits import another_database, back_up, restore, settings, sql

KINDS = {
    "text": (sa.Text, ["", "tab\t line\n \\N 'é' 😀", "123"]),
    "short": (sa.String(5), ["abc"]),
    "choice": (sa.Enum("open", "paid", name="choice"), ["paid"]),
    "whole": (sa.BigInteger, [0, -(2**63), 2**63 - 1]),
    "flag": (sa.Boolean, [True, False]),
    "json": (sa.JSON(none_as_null=True), [{"a": [1, None, "\0"]}, "text", "5", 5, True, [], 0.1]),
    "binary": (sa.LargeBinary, [b"", bytes(range(256))]),
    "money": (sa.Numeric(14, 2), [Decimal("0.10"), Decimal("-999999999999.99"), Decimal(3)]),
    "float": (sa.Float, [0.1 + 0.2, 1e300, 5e-324, 2.0, float("inf"), float("-inf")]),
    "day": (sa.Date, [date(2027, 1, 4), date(1, 1, 1)]),
    "clock": (sa.Time, [time(23, 59, 59, 5)]),
    "local": (sa.DateTime, [datetime(2027, 3, 28, 1, 30), datetime(2027, 1, 4, 1, 2, 3, 4)]),
    "moment": (sa.DateTime(timezone=True), [datetime(2027, 7, 1, 23, 30, 0, 1, tzinfo=UTC)]),
    "uuid": (sa.Uuid, [UUID("12345678-1234-5678-1234-567812345678")]),
}
ROWS = [
    dict.fromkeys(KINDS) | {name: value} for name, (_, values) in KINDS.items() for value in values
]


def columns():
    return [
        sa.Column("id", sa.Integer, primary_key=True),
        *(sa.Column(name, kind) for name, (kind, _) in KINDS.items()),
        sa.Column("double", sa.Integer, sa.Computed("id * 2", persisted=True)),
    ]


samples = sa.Table("Odd samples", sa.MetaData(), *columns())


def create_samples(op):
    op.create_table(samples.name, *columns(), sqlite_autoincrement=True)


def execute(url, statement, *rows):
    def run(conn):
        result = conn.execute(statement, *rows)
        return result.all() if result.returns_rows else None

    with closing(Database(url)) as database:
        return database.transact(run)


def read_samples(url):
    found = [row._asdict() for row in execute(url, sa.select(samples).order_by("id"))]
    for row in found:  # SQLite keeps no zone
        if (moment := row["moment"]) and not moment.tzinfo:
            row["moment"] = moment.replace(tzinfo=UTC)
    return found


@pytest.fixture
def only_app(monkeypatch):
    """Gives the options with which `restore` loads this App and no other."""

    def options(app):
        monkeypatch.setitem(sys.modules, "expenses", SimpleNamespace(app=app))
        return {"apps": ["expenses:app"], "no_orders": True}

    monkeypatch.setattr(sys, "path", list(sys.path))
    return options


def backup_of(app, database_url, file, *statements):
    with TestBoard(app, database_url=database_url) as board:
        sql(board, "SELECT 1", *statements)
        return back_up(board, file)


@pytest.mark.parametrize("target", ["sqlite", "postgres"])
def test_every_usual_type_comes_back_on_either_database(
    database_url, target, only_app, request, tmp_path, monkeypatch
):
    monkeypatch.setenv("PGTZ", "Asia/Tokyo")
    with TestBoard(app := claims_app(create_samples), database_url=database_url) as board:
        execute(database_url, samples.insert(), [*ROWS, ROWS[0]])
        execute(database_url, samples.delete().filter_by(id=len(ROWS) + 1))
        file = back_up(board, tmp_path / "backup")
    url = restore(file, tmp_path / "data", another_database(request, target), **only_app(app))

    assert read_samples(url) == [
        {"id": id, "double": 2 * id} | row for id, row in enumerate(ROWS, 1)
    ]
    for name in ("day", "clock", "local", "moment", "uuid", "money"):  # stored as queries expect
        assert execute(url, sa.select(samples.c.id).filter_by(**{name: KINDS[name][1][0]}))
    assert execute(url, samples.insert().returning(samples.c.id)) == [(len(ROWS) + 2,)]


@pytest.mark.parametrize("target", ["sqlite", "postgres"])
def test_references_triggers_and_first_rows_come_back_once(
    database_url, target, only_app, request, tmp_path
):
    def create_staff(op):
        boss = sa.Column("boss", sa.Integer, sa.ForeignKey("staff.id"))
        op.create_table("staff", sa.Column("id", sa.Integer, primary_key=True), boss)
        op.create_table("hires", sa.Column("who", sa.Integer, sa.ForeignKey("staff.id")))
        note, action = "INSERT INTO hires VALUES (NEW.id);", "EXECUTE FUNCTION hire()"
        if op.get_bind().dialect.name == "sqlite":
            action = f"BEGIN {note} END"
        else:
            body = f"BEGIN {note} RETURN NEW; END"
            op.execute(f"CREATE FUNCTION hire() RETURNS trigger AS '{body}' LANGUAGE plpgsql")
        op.execute(f"CREATE TRIGGER hired AFTER INSERT ON staff FOR EACH ROW {action}")
        op.execute("INSERT INTO staff (boss) VALUES (NULL)")

    app, hire = claims_app(create_staff), "INSERT INTO staff (boss) VALUES ({})"
    changes = hire.format(1), "UPDATE staff SET boss = 2 WHERE id = 1"
    file = backup_of(app, database_url, tmp_path / "backup", *changes)
    url = restore(file, tmp_path / "data", another_database(request, target), **only_app(app))
    execute(url, sa.text(hire.format(2)))
    assert execute(url, sa.text("SELECT * FROM staff ORDER BY id")) == [(1, 2), (2, 1), (3, 2)]
    assert execute(url, sa.text("SELECT * FROM hires ORDER BY who")) == [(1,), (2,), (3,)]
    with pytest.raises(sa.exc.IntegrityError):
        execute(url, sa.text(hire.format(99)))


def test_a_restore_migrates_on_runs_the_hooks_and_says_how_to_start(
    database_url, only_app, command, tmp_path, capsys
):
    with TestBoard(claims_app(create_claims), database_url=database_url) as board:
        board.run(Claim(), id="filed")
        board.run(Claim(waits=True), id="open/1")
        sql(board, "INSERT INTO claims VALUES ('c1')", "CREATE TABLE loose (id INTEGER)")
        file = back_up(board, tmp_path / "backup")
    assert capsys.readouterr().err.strip().endswith("were left out: loose.")

    def doubt(conn, outbox, under_way):
        return f"Check {under_way[0].id}, {conn.scalar(sa.text('SELECT note FROM claims'))}."

    newer = claims_app(create_claims, add_note)
    newer.add(RestoreHook(doubt), RestoreHook(lambda *_: None))
    only_app(newer)
    options = f"--app expenses:app --no-orders --data {tmp_path / 'new'}"
    with settings(audit_key="a key for tests only"):
        lines = command("restore", file, *options.split()).out.splitlines()
    assert lines[1::2] == [
        "Check open/1, from before notes.",
        f"Start it with: phaseboard up {options}",
    ]
    assert len(lines) == 4


def create_other_claims(op):
    op.create_table("other_claims", column("id", Key))


@pytest.mark.parametrize(
    ("app", "said"),
    [
        (claims_app(name="other"), r"schema 'expenses', which no loaded App declares.*--app"),
        (claims_app(create_claims), r"backup has version 2 of the schema 'expenses'"),
        (claims_app(create_other_claims, id), r"table claims, which its App's migrations do not"),
        (claims_app(create_claims, id), r"rows of claims: .*note"),
    ],
    ids=["not loaded", "older", "other table", "other columns"],
)
def test_a_backup_that_the_apps_do_not_fit_is_refused(app, said, database_url, only_app, tmp_path):
    made_by, add = claims_app(create_claims, add_note), "INSERT INTO claims VALUES ('c1', 'taxi')"
    file = backup_of(made_by, None, tmp_path / "backup", add)
    with pytest.raises(Misconfigured, match=said):
        restore(file, tmp_path / "data", database_url, **only_app(app))
    assert not (tmp_path / "data").exists()
    with closing(Database(database_url)) as database:
        assert sa.inspect(database.engine).get_table_names() == []


@pytest.mark.parametrize("revision", REVISIONS)
def test_a_shops_backup_is_not_restored_without_the_shop(revision, only_app, tmp_path):
    with pytest.raises(Misconfigured, match=r"schema 'shop'.*leave out --no-orders"):
        restore(BACKUPS / f"{revision}.backup", tmp_path / "data", **only_app(claims_app()))
    assert list(tmp_path.iterdir()) == []


def with_column(kind):
    return claims_app(lambda op: op.create_table("claims", column("value", kind)))


@pytest.mark.parametrize("kind", [sa.ARRAY(sa.Text), sa.Interval])
def test_a_type_that_a_backup_cannot_hold_is_refused(kind, postgres_url, tmp_path):
    with pytest.raises(Misconfigured, match=r"cannot hold claims\.value.*(ARRAY|INTERVAL)"):
        backup_of(with_column(kind), postgres_url, tmp_path / "backup")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("kind", "value"), [(sa.Numeric, "0.12345678901234567891"), (sa.Float, "NaN")]
)
def test_a_number_that_sqlite_would_change_restores_only_to_postgres(
    kind, value, postgres_url, only_app, request, tmp_path
):
    app, add = with_column(kind), f"INSERT INTO claims VALUES ('{value}')"
    file = backup_of(app, postgres_url, tmp_path / "backup", add)
    with pytest.raises(Misconfigured, match=f"claims: SQLite cannot hold the number {value}"):
        restore(file, tmp_path / "data", **only_app(app))
    url = restore(file, tmp_path / "data", another_database(request, "postgres"), **only_app(app))
    assert execute(url, sa.text("SELECT value::text FROM claims")) == [(value,)]
