"""What a start accepts: versions of tables, formats of data and settings of Redis."""

from dataclasses import replace

import pytest
import redis
import sqlalchemy as sa
from structlog.testing import capture_logs

from phaseboard import Misconfigured, Wait
from phaseboard.engine.engine import Engine
from phaseboard.testing import TestBoard
from tests.support.board_faults import raw
from tests.support.errand_app import errands, nothing, table
from tests.support.promises import check_board


async def needs_word(case, tools):
    if not case.signal("word"):
        raise Wait("word")


def refusal(board, app=None, **changes):
    with pytest.raises(Misconfigured) as refused:
        board.wait(Engine(app or board.app, replace(board.config, **changes)).__aenter__())
    return refused.value


def test_a_changed_table_needs_a_new_version(open_checked_board):
    board = open_checked_board(errands())
    assert refusal(board, errands(then="other")).code == "table_changed"
    assert refusal(board, errands(tools=[])).code == "table_changed"
    board.app = errands(attempts=7)
    board.restart()
    board.run({}).expect("finished")


def test_old_cases_finish_on_their_own_table(open_checked_board, database_url):
    board = open_checked_board(errands(needs_word), database_url=database_url)
    old = board.run({}, id="old")
    board.wait(board.engine.catch_up())
    second = table(version=2, then="other")

    missing = refusal(board, errands(nothing, second))
    assert (missing.code, "errand/old" in missing.message) == ("version_in_use", True)

    board.app = errands(needs_word, table(), second)
    board.restart()
    new = board.run({}, id="new")
    assert new.signal("word").path == ["first", "other", "finished"]
    assert old.signal("word").path == ["first", "second", "finished"]

    board.app = errands(nothing, second)
    board.restart()
    old.expect("finished")


def test_a_version_whose_cases_are_not_yet_archived_is_missed_too(open_checked_board):
    board = open_checked_board(errands(needs_word))
    board.run({})
    assert refusal(board, errands(nothing, table(version=2))).code == "version_in_use"


def test_a_version_whose_last_case_has_only_just_ended_may_go(open_checked_board):
    board = open_checked_board(errands())
    case = board.run({})
    board.app = errands(nothing, table(version=2))
    board.restart()
    case.expect("finished")


def test_newer_data_is_refused(open_checked_board, database_url):
    board = open_checked_board(errands(), database_url=database_url)
    meta = board.engine.board.partitions[1].link.meta_key
    with raw(board) as link:
        link.hincrby(meta, "format", 1)
        assert refusal(board).code == "newer_data"
        link.hincrby(meta, "format", -1)
    newer = sa.text("UPDATE alembic_version SET version_num = '9999'")
    board.engine.database.transact(lambda conn: conn.execute(newer))
    assert refusal(board).code == "newer_data"


def test_stores_and_keys_that_do_not_belong_together_are_refused(open_checked_board, sqlite_url):
    board = open_checked_board(errands())
    case = board.submit({})
    assert refusal(board, database_url=sqlite_url).code == "foreign_board"
    assert refusal(board, audit_key=b"another key altogether").code == "audit_key"
    assert refusal(board, partitions=1).code == "partitions"
    case.expect("first", status="ready")


def test_partitions_may_grow_under_cases(redis_url, database_url):
    stores = {"redis_url": redis_url, "database_url": database_url}
    with TestBoard(errands(needs_word), **stores) as board:
        ids = [board.run({}).id for _ in range(6)]
    with TestBoard(errands(needs_word), partitions=3, **stores) as board:
        for id in ids:
            board.submit({}, id=id).signal("word").expect("finished")
        assert check_board(board)["submitted"] == 6


@pytest.mark.parametrize(
    ("setting", "value"),
    [
        ("maxmemory-policy", "allkeys-lru"),
        ("maxmemory-policy", "volatile-lru"),
        ("appendfsync", "everysec"),
        ("appendonly", "no"),
    ],
)
def test_a_redis_that_could_drop_data_is_refused(redis_url, setting, value):
    with redis.from_url(redis_url) as link:
        link.config_set(setting, value)
    with pytest.raises(Misconfigured, match=f"{setting} is {value}"):
        TestBoard(errands(), redis_url=redis_url)


def test_a_redis_with_no_append_only_file_runs_once_that_is_accepted(open_board):
    board = open_board(errands())
    with raw(board) as link:
        link.config_set("appendonly", "no")
        assert "PHASEBOARD_REDIS_MAY_LOSE_DATA=1" in refusal(board).message
        board.config = replace(board.config, redis_may_lose_data=True)
        board.restart()
        board.run({}).expect("finished")
        link.config_set("maxmemory-policy", "allkeys-lru")
    assert refusal(board).code == "redis_not_durable"


def test_a_redis_whose_fsync_cannot_be_checked_starts_with_a_warning(open_board, redis_url):
    with redis.from_url(redis_url) as link:
        link.execute_command("ACL", "SETUSER", "default", "-config")
    with capture_logs() as logs:
        open_board(errands(), redis_url=redis_url)
    assert [log["event"] for log in logs] == ["redis_fsync_unknown"]
