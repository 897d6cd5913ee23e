"""Makes Redis and SQL agree: at the first start, at every later one, and after Redis lost data."""

import asyncio
import secrets
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import msgspec
import sqlalchemy as sa
import structlog
from redis.exceptions import ResponseError

from phaseboard.blackboard import audit, tables, totals
from phaseboard.blackboard.archive import BoardLost
from phaseboard.blackboard.board import Blackboard
from phaseboard.blackboard.config import Config
from phaseboard.blackboard.link import Link
from phaseboard.blackboard.partition import Partition, as_fields
from phaseboard.blackboard.records import INITIAL, Controls, as_text
from phaseboard.contracts.errors import Misconfigured
from phaseboard.storage import rows

REDIS_FORMAT = 1
_NEVER_OPENED = "0-0"
_DURABLE = {"maxmemory-policy": "noeviction", "appendonly": "yes", "appendfsync": "always"}

log = structlog.get_logger()


class _StoredTable(msgspec.Struct):
    name: str
    definition: str


async def open_board(
    board: Blackboard,
    definitions: Mapping[str, dict[str, Any]],
    migrate: Callable[[sa.Connection], None],
) -> None:
    """Check both servers, run `migrate` and publish the tables. Safe in many processes at once."""
    for partition in board.partitions:
        await _require_durable(partition.link)
    await asyncio.to_thread(board.database.alter, migrate)
    installation = await board.database.write(_enrol, board.config)
    for partition, archive in zip(board.partitions, board.archives, strict=True):
        await _require_ours(partition.link, installation)
        try:
            await archive.catch_up()
        except BoardLost as lost:
            await reopen(board, partition, lost.position)
    await board.database.write(_store_tables, definitions)  # now that SQL knows which cases ended
    await publish(board)
    await board.census()


async def publish(board: Blackboard) -> None:
    published = await board.database.read(_published)
    for partition in board.partitions:
        await partition.link.run("publish", published)


async def reopen(board: Blackboard, partition: Partition, position: str) -> None:
    """Empty a partition that disagrees with SQL. The controller's sweep then fills it again.

    What Redis still holds may be older than what SQL knows, so none of it is kept.
    """
    loop = asyncio.get_running_loop()

    def under_lock(conn: sa.Connection) -> None:
        head = audit.lock_head(conn, partition.number)
        if head.position != position:
            return
        head.position = f"0-{secrets.randbelow(10**13) + 1}"
        opening = {
            "format": REDIS_FORMAT,
            "installation": read_facts(conn)["installation"],
            "generation": secrets.token_hex(8),
            "opened": head.position,
            "last": head.position,
            "trimmed": head.position,
        }
        # Before SQL commits: a crash in between leaves them disagreeing, and it is done again.
        for step in _empty_and_open(partition.link, _published(conn) | {"opening": opening}):
            asyncio.run_coroutine_threadsafe(step, loop).result()
            conn.execute(sa.select(1))  # shows PostgreSQL that the lock's holder is alive
        notes = []
        if position != _NEVER_OPENED:
            log.error("board_lost", partition=partition.number, remedy="rebuilding it from SQL")
            event = {"type": "board_lost", "partition": partition.number}
            notes = [audit.system_entry(partition.link.now_ms(), "controller", event)]
        audit.append(conn, board.config.audit_key, head, {"": notes} if notes else {})

    await _require_ours(partition.link, (await board.database.read(read_facts))["installation"])
    await board.database.write(under_lock)


def read_facts(conn: sa.Connection) -> dict[str, str]:
    return {row.name: row.value for row in conn.execute(sa.select(tables.facts))}


async def server_info(link: Link, section: str) -> dict[str, str]:
    text: str = await link.send(("INFO", section))
    return dict(line.split(":", 1) for line in text.splitlines() if ":" in line)


def _empty_and_open(link: Link, published: dict[str, Any]) -> Any:
    cursor = "0"

    async def unlink_some() -> None:
        nonlocal cursor
        cursor, keys = await link.send(("SCAN", cursor, "MATCH", f"{link.prefix}*", "COUNT", 5000))
        if keys:
            await link.send(("UNLINK", *keys))

    yield link.send(("DEL", link.meta_key))  # from here on, every script refuses
    yield unlink_some()
    while cursor != "0":
        yield unlink_some()
    yield link.run("publish", published)


async def _require_durable(link: Link) -> None:
    await link.send(("EXISTS", link.meta_key))  # finds the node, on a cluster
    info = await server_info(link, "default")
    if int(info["redis_version"].partition(".")[0]) < 7:
        message = f"Redis {info['redis_version']} is too old: phaseboard needs 7.0 or later."
        raise Misconfigured("redis_version", message)
    settings = {
        "maxmemory-policy": info["maxmemory_policy"],
        "appendonly": "yes" if info["aof_enabled"] == "1" else "no",
    }
    with suppress(ResponseError, Misconfigured):  # managed services often forbid CONFIG
        settings |= as_fields(await link.send(("CONFIG", "GET", "appendfsync")))
    for name, value in settings.items():
        if value != _DURABLE[name]:
            raise Misconfigured(
                "redis_not_durable",
                f"Redis could drop data, because its {name} is {value}. "
                f"Set {name} to {_DURABLE[name]}.",
            )


async def _require_ours(link: Link, installation: str) -> None:
    stored_format, owner = await link.send(("HMGET", link.meta_key, "format", "installation"))
    if stored_format and int(stored_format) > REDIS_FORMAT:
        message = f"Redis holds format {stored_format}, which is newer. Upgrade phaseboard."
        raise Misconfigured("newer_data", message)
    if owner and owner != installation:
        raise Misconfigured(
            "foreign_board",
            "This Redis holds the board of another database. Use the database that belongs "
            "to it, or an empty Redis.",
        )


def _enrol(conn: sa.Connection, config: Config) -> str:
    key_check = audit.key_check(config.audit_key)
    first = {"installation": secrets.token_hex(8), "key_check": key_check}
    first["controls"] = as_text(Controls())
    rows.insert_new(conn, tables.facts, [{"name": k, "value": v} for k, v in first.items()])
    facts = read_facts(conn)
    if facts["key_check"] != key_check:
        message = "The audit key is not the one that this database was started with."
        raise Misconfigured("audit_key", message)

    blank = {"position": _NEVER_OPENED, "seq": 0, "mac": ""}
    heads = [{"partition": number} | blank for number in range(config.partitions)]
    rows.insert_new(conn, tables.partitions, heads)
    count = conn.execute(sa.select(sa.func.count()).select_from(tables.partitions)).scalar_one()
    if count > config.partitions:
        message = f"The board has {count} partitions, and cannot shrink to {config.partitions}."
        raise Misconfigured("partitions", message)
    return facts["installation"]


def _store_tables(conn: sa.Connection, definitions: Mapping[str, dict[str, Any]]) -> None:
    _require_old_versions(conn, definitions)
    stored = rows.LockedRows(conn, _StoredTable, tables.workflow_tables.c.name, definitions)
    for name, definition in definitions.items():
        old = stored.get(name)
        if old and _shape(msgspec.json.decode(old.definition)) != _shape(definition):
            raise Misconfigured(
                "table_changed",
                f"The table of {name} is not the one that was first started under that version. "
                "Give the workflow a higher version.",
            )
        stored.put(_StoredTable(name, as_text(definition)))
    stored.save()


def _require_old_versions(conn: sa.Connection, definitions: Mapping[str, dict[str, Any]]) -> None:
    cases = tables.cases.c
    workflows = {definition["name"] for definition in definitions.values()}
    groups = {(workflow, INITIAL, "ready") for workflow in workflows} | {
        (group.workflow, group.phase, group.status)
        for group in totals.read(conn)
        if group.workflow in workflows
        and group.status != "done"
        and group.table_name not in definitions
    }
    for workflow, phase, status in sorted(groups):
        query = sa.select(cases.key, cases.table_name).filter_by(
            workflow=workflow, phase=phase, status=status
        )
        if stranded := conn.execute(
            query.where(cases.table_name.not_in(definitions)).limit(5)
        ).all():
            raise Misconfigured(
                "version_in_use",
                f"Cases such as {', '.join(case.key for case in stranded)} are under way on "
                f"{stranded[0].table_name}. Keep that version in the App until they end.",
            )


def _shape(definition: dict[str, Any]) -> object:
    """What a case under way relies on. Agents' names, attempts and deadlines may change."""
    free = ("agent", "attempts", "deadline_ms")
    return definition["start"], {
        name: {key: value for key, value in phase.items() if key not in free}
        for name, phase in definition["phases"].items()
    }


def _published(conn: sa.Connection) -> dict[str, Any]:
    stored = conn.execute(sa.select(tables.workflow_tables))
    definitions = {row.name: row.definition for row in stored}
    return {"tables": definitions, "controls": read_facts(conn)["controls"]}
