"""`phaseboard backup` and `phaseboard restore`."""

import os
import shlex
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryDirectory
from typing import Annotated

import sqlalchemy as sa
from typer import Argument, Option

from phaseboard.blackboard import audit, restored
from phaseboard.blackboard.config import Config
from phaseboard.blackboard.outbox import Outbox
from phaseboard.blackboard.records import timestamp
from phaseboard.blackboard.register import Register
from phaseboard.blackboard.restored import RestoreHook
from phaseboard.cli import stores
from phaseboard.cli.context import Setup
from phaseboard.cli.folder import DataFolder
from phaseboard.cli.options import Apps, Data, NoOrders
from phaseboard.cli.output import say, warn
from phaseboard.contracts.errors import Invalid, Misconfigured
from phaseboard.contracts.plurals import counted
from phaseboard.engine.app import App
from phaseboard.storage import backup as files
from phaseboard.storage import schema
from phaseboard.storage.app_schemas import Schema
from phaseboard.storage.database import Database

File = Annotated[Path, Argument(metavar="FILE")]


def backup(
    file: File,
    without_key: Annotated[
        bool, Option("--without-key", help="Leave out the audit key, which you keep elsewhere.")
    ] = False,
    data: Data = None,
) -> None:
    """Works while the system runs, and on a stopped one. FILE is readable only by you, because it
    holds your customers' data. It also holds the audit key if the data folder does. An earlier
    backup of that name is replaced once the new one is whole.
    """
    setup = Setup.read(data)
    _require_replaceable(file)
    with (
        stores.snapshot(setup, any_format=True) as conn,
        TemporaryDirectory(prefix=".partial-", dir=file.parent) as staging,
        NamedTemporaryFile(dir=staging, delete=False) as staged,
    ):
        secret, beside = stores.audit_key(setup), stores.key_in_folder(setup)
        header = files.Header(
            revision=str(schema.revision(conn)),
            taken_ms=_now_ms(),
            key_check=audit.key_check(secret),
            audit_key=beside if secret.decode() == beside and not without_key else None,
            demo=setup.folder.demo_mark.exists(),
        )
        counts = files.write(conn, staged, header, secret)
        others = files.others(conn, counts)
        staged.flush()
        _put_in_place(Path(staged.name), file)
    say(f"Backed up {_contents(counts)} to {file} ({file.stat().st_size / 1e6:,.1f} MB).")
    if header.audit_key:
        say("It holds the audit key, so guard it as you do the data folder.")
    else:
        say("It does not hold the audit key. To restore it you need PHASEBOARD_AUDIT_KEY.")
    if others:
        warn(f"These tables are not phaseboard's, and were left out: {', '.join(others)}.")


def restore(file: File, data: Data = None, apps: Apps = None, no_orders: NoOrders = False) -> None:
    """Makes a new data folder, or fills the empty database at PHASEBOARD_DATABASE_URL. Stop the
    old system for good before you start the restored one. Name the Apps as you do for `up`, since
    their migrations make their tables.
    """
    setup = Setup.read(data, apps, no_orders, join=False)
    folder, header = setup.folder, files.read_header(file)
    if folder.in_use:
        message = f"{folder} already holds phaseboard's data. Name a new folder with --data."
        raise Misconfigured("not_empty", message)
    given = setup.values.get("audit_key")
    key = given or header.audit_key
    if not key or (given and audit.key_check(given.encode()) != header.key_check):
        message = f"Set PHASEBOARD_AUDIT_KEY to the audit key of the system that {file} is from."
        raise Misconfigured("audit_key", message)
    files.check(file, key.encode())
    app = setup.app

    with _staging(folder) as staging:
        built = staging / folder.database.name
        url = setup.values.get("database_url") or stores.sqlite_url(built)
        if header.audit_key:  # written first: a full disk must not leave a database without it
            (staging / stores.KEY_FILE).write_text(key + "\n", encoding="utf-8")
        if header.demo:
            (staging / folder.demo_mark.name).touch()
        with closing(Database(url)) as database:
            config = Config("", url, key.encode())
            counts, notes = database.alter(_load, file, header, config, app)
        for name in (stores.KEY_FILE, folder.demo_mark.name, built.name):
            if (staging / name).exists():
                _put_in_place(staging / name, folder.path / name)

    say(f"Restored {_contents(counts)}, as they were at {timestamp(header.taken_ms)}.")
    for note in notes:
        say(note)
    say("The admin token is not part of a backup. Repeat any later erasure or revoked token.")
    options = ["--demo"] if header.demo else []
    options += [word for spec in apps or () for word in ("--app", spec)]
    options += ["--no-orders"] if no_orders else []
    say(f"Start it with: {shlex.join(['phaseboard', 'up', *options, '--data', str(folder)])}")


def _load(
    conn: sa.Connection, file: Path, header: files.Header, config: Config, app: App
) -> tuple[Counter[str], list[str]]:
    """Returns the number of rows of each table, and what the App's hooks have to say."""
    counts, now_ms = files.load(conn, file, header, app.parts(Schema)), _now_ms()
    under_way = restored.mark(conn, config.audit_key, now_ms, header.taken_ms)
    outbox = Outbox(conn, Register(config), now_ms)
    notes = [hook.function(conn, outbox, under_way) for hook in app.parts(RestoreHook)]
    outbox.save()
    return counts, [note for note in notes if note]


def _require_replaceable(file: Path) -> None:
    """A slip of the hand must not overwrite the database, or any file but a backup."""
    if not file.parent.is_dir():
        raise Misconfigured("no_folder", f"There is no folder {file.parent} to put the backup in.")
    if file.exists() and not (file.is_file() and _is_backup_or_empty(file)):
        raise Misconfigured("file_exists", f"{file} exists and is no backup. Choose another name.")


def _is_backup_or_empty(file: Path) -> bool:
    try:
        return not file.stat().st_size or bool(files.read_header(file))
    except Invalid as error:
        return error.code != "not_a_backup"


@contextmanager
def _staging(folder: DataFolder) -> Iterator[Path]:
    """A place inside the data folder. After a failure, every folder made for it is gone again."""
    missing = [path for path in (folder.path, *folder.path.parents) if not path.exists()]
    folder.create()
    try:
        with TemporaryDirectory(prefix=".partial-", dir=folder.path) as staging:
            yield Path(staging)
    except BaseException:
        for path in missing:
            if not any(path.iterdir()):
                path.rmdir()
        raise


def _put_in_place(staged: Path, target: Path) -> None:
    _flush(staged)
    staged.replace(target)
    _flush(target.parent)


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _contents(counts: Counter[str]) -> str:
    return f"{counted(counts['cases'], 'case')} and {counted(counts['audit'], 'audit row')}"


def _now_ms() -> int:
    return time.time_ns() // 1_000_000
