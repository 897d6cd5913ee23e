"""Verifying a TestBoard's audit log, damaging it, and backing it up."""

import os
from contextlib import contextmanager
from unittest.mock import patch

from phaseboard.blackboard import verification
from phaseboard.blackboard.controller import Controller
from phaseboard.cli import backups
from phaseboard.testing import TestBoard


def verify(board, kept=()):
    board.wait(board.engine.catch_up())
    with board.engine.database.snapshot() as conn:
        return verification.verify(conn, board.config.audit_key, kept)


def found(board, kept=()):
    return [(each.code, each.row or each.case) for each in verify(board, kept).findings]


def sql(board, *statements):
    """Returns the last statement's rows, if it has any."""

    def execute(conn):
        for statement in statements:
            result = conn.exec_driver_sql(statement)
        return result.all() if result.returns_rows else None

    return board.engine.database.transact(execute)


@contextmanager
def settings(**values):
    """For calling a command's function in this process, which is far quicker than starting one."""
    outer = {name: value for name, value in os.environ.items() if "PHASEBOARD_" not in name}
    ours = {f"PHASEBOARD_{name.upper()}": value for name, value in values.items() if value}
    umask = os.umask(0o022)
    try:
        with patch.dict(os.environ, outer | ours, clear=True):
            yield
    finally:
        os.umask(umask)


def stores_of(board):
    config = board.config
    stores = {"redis_url": config.redis_url, "database_url": config.database_url}
    return stores | {"audit_key": config.audit_key.decode()}


def back_up(board, file):
    with settings(**stores_of(board)):
        backups.backup(file, data=file.parent / "no folder")
    return file


def another_database(request, kind):
    """What `restore` takes for a new "sqlite" or "postgres" database, apart from the test's own."""
    if kind == "sqlite":
        return None
    server = request.getfixturevalue("postgres_server")
    server.start()
    return server.create_database()


def restore(file, data, database_url=None, audit_key="a key for tests only", **options):
    """Returns the restored database's URL."""
    with settings(database_url=database_url, audit_key=audit_key):
        backups.restore(file, data, **options)
    return database_url or f"sqlite:///{data / 'phaseboard.db'}"


@contextmanager
def restored_board(app, database_url, **options):
    """A TestBoard on a restored database, after the controller's first round."""
    with TestBoard(app, database_url=database_url, **options) as board:
        board.advance(seconds=2)
        board.wait(Controller(board.engine.board).sweep())
        board.settle()
        yield board
