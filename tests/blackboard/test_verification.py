"""`audit verify` names what was done to the log, and what the log shows was not allowed."""

import json
import random

import msgspec
import pytest

from phaseboard.blackboard import audit, replay, verification
from phaseboard.blackboard.records import Entry
from phaseboard.cli import audit as commands
from phaseboard.contracts.errors import Misconfigured
from tests.support.audits import found, settings, sql, stores_of, verify
from tests.support.shops import buy
from tests.support.system import System

ROWS = 8
TABLES = ("audit", "partitions", "cases")


def shift(start, by):
    return [
        f"UPDATE audit SET seq = -seq - ({by}) WHERE seq >= {start}",
        "UPDATE audit SET seq = -seq WHERE seq < 0",
        f"UPDATE partitions SET seq = seq + ({by})",
    ]


def swap(one, other):
    moves = ((one, 0), (other, one), (0, other))
    return [f"UPDATE audit SET seq = {to} WHERE seq = {seq}" for seq, to in moves]


def insert(at, mac):
    copy = f"SELECT partition, {at}, key, entries, {mac}, NULL FROM audit ORDER BY seq LIMIT 1"
    return [*shift(at, 1), f"INSERT INTO audit {copy}"]


def cut(keep):
    return [
        f"DELETE FROM cases WHERE key IN (SELECT key FROM audit WHERE seq > {keep})",
        f"DELETE FROM audit WHERE seq > {keep}",
        f"UPDATE partitions SET seq = {keep}, mac = (SELECT mac FROM audit WHERE seq = {keep})",
    ]


def damages(n):
    at, other = f"WHERE seq = {n}", n % ROWS + 1
    yield (
        [f"UPDATE audit SET entries = replace(entries, '\"at\":1', '\"at\":2') {at}"],
        "changed",
        n,
    )
    yield [f"UPDATE audit SET key = 'order/other' {at}"], "changed", n
    yield [f"UPDATE audit SET entries = 'rubbish' {at}"], "changed", n
    yield [f"UPDATE audit SET mac = 'x' {at}"], "changed", n
    yield [f"DELETE FROM audit {at}"], "cut" if n == ROWS else "removed", n
    yield [f"DELETE FROM audit {at}", *shift(n, -1)], "cut" if n == ROWS else "changed", n
    yield insert(n, "'forged'"), "inserted", n
    yield insert(n + 1, "mac"), "inserted", n + 1
    yield swap(n, other), "reordered", min(n, other)
    if n < ROWS:
        yield cut(n), "cut", n + 1


@pytest.fixture
def sold_board(stocked_board):
    """`stocked_board` after sales: audit row 1 is the catalog's, and row N all of order N."""
    stocked_board.wait(stocked_board.engine.catch_up())
    for number in range(2, ROWS + 1):
        case = buy(stocked_board, number)
        for agent in ("validation", "inventory", "payment", "fulfillment"):
            stocked_board.step(agent)
        stocked_board.wait(stocked_board.engine.catch_up())
        case.expect("confirmation")
    return stocked_board


def test_the_first_damaged_row_is_named(sold_board):
    whole = verify(sold_board)
    assert (whole.rows, whole.cases, whole.transitions, whole.faults) == (ROWS, 7, 35, 0)
    sql(sold_board, *(f"CREATE TABLE kept_{name} AS SELECT * FROM {name}" for name in TABLES))
    for n in (1, random.Random(7).randrange(2, ROWS), ROWS):
        for statements, code, row in damages(n):
            sql(sold_board, *statements)
            assert found(sold_board)[0] == (code, row), statements
            for name in TABLES:
                sql(
                    sold_board,
                    f"DELETE FROM {name}",
                    f"INSERT INTO {name} SELECT * FROM kept_{name}",
                )


def test_a_cut_is_not_healed_by_the_rows_that_follow(sold_board):
    sql(sold_board, *cut(5))
    buy(sold_board, "next")
    assert found(sold_board)[0] == ("changed", 6)


def test_only_a_kept_head_shows_that_the_whole_database_was_wound_back(sold_board):
    [(seal,)] = sql(sold_board, "SELECT mac FROM partitions")
    earlier = verify(sold_board).heads
    buy(sold_board, "later")
    later = verify(sold_board).heads
    assert found(sold_board, earlier + later) == []

    sql(sold_board, *cut(ROWS), f"UPDATE partitions SET mac = '{seal}'")
    assert found(sold_board, earlier) == []
    assert found(sold_board, later) == [("head_missing", ROWS + 1)]


def test_the_register_must_agree_with_the_log(sold_board):
    forged = "UPDATE cases SET input = replace(input, 'MUG', 'JUG') WHERE key = 'order/2'"
    sql(sold_board, forged, "UPDATE cases SET amount = '1.00 USD' WHERE key = 'order/3'")
    sql(sold_board, "DELETE FROM cases WHERE key = 'order/4'")
    assert found(sold_board) == [
        ("input_changed", "order/2"),
        ("register_differs", "order/3"),
        ("case_missing", "order/4"),
    ]


@pytest.mark.parametrize(
    ("code", "run", "version", "event"),
    [
        (
            "illegal_transition",
            1,
            2,
            {"type": "transition", "from": "validating", "to": "fulfillment"},
        ),
        ("not_approved", 1, 2, {"type": "tool_call", "tool": "charge_card"}),
        ("gap", 1, 3, {"type": "parked"}),
        ("run_revived", 2, 1, {"type": "parked"}),
    ],
)
@pytest.mark.parametrize("database_url", [None])
def test_a_step_that_was_not_allowed_is_named_although_it_is_chained(
    stocked_board, code, run, version, event
):
    buy(stocked_board, 1)
    rows = verify(stocked_board).rows
    entry = Entry("order/1", run, version, 0, "x", {}, msgspec.Raw(json.dumps([event])))

    def append(conn):
        audit.append(
            conn, stocked_board.config.audit_key, audit.lock_head(conn, 0), {"order/1": [entry]}
        )

    stocked_board.engine.database.transact(append)
    assert found(stocked_board)[0] == (code, rows + 1)


def test_another_key_is_refused_rather_than_called_tampering(stocked_board):
    with (
        stocked_board.engine.database.snapshot() as conn,
        pytest.raises(Misconfigured, match="audit key"),
    ):
        verification.verify(conn, b"another key altogether")


def test_replay_gives_the_case_as_it_was_at_each_step(stocked_board):
    case, seen = buy(stocked_board, 1, 50), []
    for act in (
        *(lambda a=a: stocked_board.step(a) for a in ("validation", "inventory", "payment")),
        case.approve,
    ):
        act()
        shown = stocked_board.wait(stocked_board.engine.case("order", "1"))
        seen.append((shown.stored.version, case.phase, case.status, set(shown.results)))
    stocked_board.wait(stocked_board.engine.catch_up())
    steps = stocked_board.wait(stocked_board.engine.database.read(replay.steps, "order/1"))
    for version, *standing in seen:
        state = replay.state_after(steps[:version])
        assert [state["current_phase"], state["status"], set(state["results"])] == standing
    assert [status for _, _, status, _ in seen] == ["ready", "ready", "waiting", "done"]


@pytest.mark.parametrize("database_url", [None])
def test_the_commands(sold_board, tmp_path, capfd):
    def run(command, *arguments):
        capfd.readouterr()
        with settings(**stores_of(sold_board)):
            command(*arguments, data=tmp_path / "data")
        return capfd.readouterr().out

    buy(sold_board, "unarchived")
    heads = tmp_path / "heads"
    heads.write_text(run(commands.head) * 2, encoding="utf-8-sig", newline="\r\n")
    assert "still has the 2 heads" in run(commands.verify, heads)
    lines = map(json.loads, run(commands.export, "unarchived").splitlines())
    assert [(x["row"], x["event"]["type"]) for x in lines] == [(9, "submitted"), (9, "transition")]
    assert len(run(commands.export, None, True).splitlines()) == ROWS + 1
    assert "charge_card, transition" in run(commands.replay_case, "2")
    assert json.loads(run(commands.replay_case, "2", 2))["amount"] == "25.00 USD"

    sql(sold_board, *cut(ROWS))
    damaged = System(tmp_path).run("audit", "verify", "--heads", heads, **stores_of(sold_board))
    assert damaged.returncode == 1
    assert "Row 9 of partition 0 is missing" in damaged.stdout
    assert "Row 9 of partition 0 is a head that you kept" in damaged.stdout

    with settings(), pytest.raises(Misconfigured, match="There is no database"):
        commands.verify(data=tmp_path / "data")
    assert not (tmp_path / "data").exists()
