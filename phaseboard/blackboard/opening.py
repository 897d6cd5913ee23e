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

from phaseboard.blackboard import audit, tables
from phaseboard.blackboard.archive import BoardLost
from phaseboard.blackboard.board import Blackboard
from phaseboard.blackboard.config import Config
from phaseboard.blackboard.link import Link
from phaseboard.blackboard.partition import Partition, as_fields
from phaseboard.blackboard.records import Controls, as_text
from phaseboard.blackboard.upgrade import REDIS_FORMAT, upgrade
from phaseboard.contracts.errors import Misconfigured
from phaseboard.storage import rows

_NEVER_OPENED = "0-0"
_DURABLE = {"appendonly": "yes", "appendfsync": "always"}
_ACCEPT_LOSS = (
    "set PHASEBOARD_REDIS_MAY_LOSE_DATA=1. After a loss the board is rebuilt from SQL, and the "
    "latest steps run again."
)

log = structlog.get_logger()


class _StoredTable(msgspec.Struct):
    name: str
    definition: str


async def open_stores(
    board: Blackboard, migrate: Callable[[sa.Connection], None]
) -> dict[str, str]:
    """Check both servers, run `migrate` and bring SQL up to date. Returns the table `facts`.

    Like `open_tables`, which must follow, it is safe in many processes at once.
    """
    for partition in board.partitions:
        await _require_durable(partition, board.config)
    await asyncio.to_thread(board.database.alter, migrate)
    facts = await board.database.write(_enrol, board.config)
    for partition, archive in zip(board.partitions, board.archives, strict=True):
        await _require_ours(partition.link, facts["installation"])
        await upgrade(partition.link)
        try:
            await archive.catch_up()
        except BoardLost as lost:
            await reopen(board, partition, lost.position)
    return facts


async def open_tables(board: Blackboard, definitions: Mapping[str, dict[str, Any]]) -> None:
    """Store an App's tables in SQL, and publish them."""
    await board.database.write(_store_tables, definitions)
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
            # With `meta`, so that one who was frozen here leaves a board that is seen to be lost.
            await link.send(("UNLINK", link.meta_key, *keys))

    yield link.send(("DEL", link.meta_key))  # from here on, every script refuses
    yield unlink_some()
    while cursor != "0":
        yield unlink_some()
    yield link.run("publish", published)


async def _require_durable(partition: Partition, config: Config) -> None:
    link = partition.link
    await link.send(("EXISTS", link.meta_key))  # finds the node, on a cluster
    info = await server_info(link, "default")
    if int(info["redis_version"].partition(".")[0]) < 7:
        message = f"Redis {info['redis_version']} is too old: phaseboard needs 7.0 or later."
        raise Misconfigured("redis_version", message)
    if (policy := info["maxmemory_policy"]) != "noeviction":
        raise Misconfigured(
            "redis_not_durable",
            f"Redis could drop data, because its maxmemory-policy is {policy}. "
            "Set maxmemory-policy to noeviction.",
        )
    if config.redis_may_lose_data:
        return
    settings = {"appendonly": "yes" if info.get("aof_enabled") == "1" else "no"}
    with suppress(ResponseError, Misconfigured):  # managed services often forbid CONFIG
        settings |= as_fields(await link.send(("CONFIG", "GET", "appendfsync")))
    for name, value in settings.items():
        if value != _DURABLE[name]:
            raise Misconfigured(
                "redis_not_durable",
                f"Redis could drop data, because its {name} is {value}. Set {name} to "
                f"{_DURABLE[name]}. If your provider does not offer that, {_ACCEPT_LOSS}",
            )
    if "appendfsync" not in settings and partition.number == 0:
        log.warning(
            "redis_fsync_unknown",
            cause="Redis forbids CONFIG, so it may lose data in a crash for all that we can tell.",
            remedy=f"See that its appendfsync is always. To accept it as it is, {_ACCEPT_LOSS}",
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


def _enrol(conn: sa.Connection, config: Config) -> dict[str, str]:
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
    return facts


def _store_tables(conn: sa.Connection, definitions: Mapping[str, dict[str, Any]]) -> None:
    stored = rows.LockedRows(conn, _StoredTable, tables.workflow_tables.c.name, definitions)
    for name, definition in definitions.items():
        row = stored.get(name)
        old = msgspec.json.decode(row.definition) if row else definition
        if _shape(old) != _shape(definition):
            raise Misconfigured(
                "table_changed",
                f"The table of {name} is not the one that was first started under that version. "
                "Give the workflow a higher version.",
            )
        stored.put(_StoredTable(name, as_text(_with_former_agents(definition, old))))
    stored.save()


def _with_former_agents(definition: dict[str, Any], old: dict[str, Any]) -> dict[str, Any]:
    """A renamed agent's phase stays open to its earlier names, whose processes may still run."""
    phases = dict(definition["phases"])
    for name, was in old["phases"].items():
        if former := {was.get("agent"), *was.get("former", ())} - {phases[name].get("agent")}:
            phases[name] = phases[name] | {"former": dict.fromkeys(sorted(former), True)}
    return definition | {"phases": phases}


def _shape(definition: dict[str, Any]) -> object:
    """What a case under way relies on. Agents' names, attempts and deadlines may change."""
    free = ("agent", "former", "attempts", "deadline_ms", "loops", "remote")
    return definition["start"], {
        name: {key: value for key, value in phase.items() if key not in free}
        for name, phase in definition["phases"].items()
    }


def _published(conn: sa.Connection) -> dict[str, Any]:
    stored = conn.execute(sa.select(tables.workflow_tables))
    definitions = {row.name: row.definition for row in stored}
    return {"tables": definitions, "controls": read_facts(conn)["controls"]}
