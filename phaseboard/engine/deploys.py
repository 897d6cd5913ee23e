"""Starts an App on the board, unless it has changed in a way that harms cases that are open."""

import hashlib
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import aclosing
from itertools import islice
from typing import Any

import msgspec
import sqlalchemy as sa
import structlog

from phaseboard.blackboard import calls, opening, queries, tables, totals
from phaseboard.blackboard.board import Blackboard
from phaseboard.blackboard.calls import Record
from phaseboard.blackboard.queries import Group
from phaseboard.blackboard.records import CaseKey, as_text, workflow_of
from phaseboard.contracts.errors import Misconfigured
from phaseboard.contracts.interrupts import Park
from phaseboard.engine.app import App
from phaseboard.engine.fingerprints import Fingerprint, ToolFingerprint, fingerprint_of
from phaseboard.phases.case import Case
from phaseboard.storage import rows
from phaseboard.tools.tool import Tool

NAMED_CASES = 5  # in a refusal
PAGE = 200

log = structlog.get_logger()


class _Release(msgspec.Struct):
    """The tables that a process started with, and the Apps that it was told to load."""

    apps: list[str]
    orders: bool
    tables: list[str]

    @property
    def fact(self) -> str:
        return f"release:{hashlib.sha256(msgspec.json.encode(self)).hexdigest()[:16]}"

    def succeeds(self, other: "_Release") -> bool:
        """Whether it loads all of the other's Apps, and so answers for the other's workflows."""
        shared = {*map(workflow_of, self.tables)} & {*map(workflow_of, other.tables)}
        loads_all = {*other.apps} <= {*self.apps} and other.orders <= self.orders
        return loads_all and bool(other.apps or shared)


async def start(app: App, board: Blackboard, migrate: Callable[[sa.Connection], None]) -> None:
    """Open the board and publish the App's tables, as `Engine.open` does.

    Raises Misconfigured, naming the cases, if the App would strand them or repeat their work.
    """
    facts = await opening.open_stores(board, migrate)
    named = sorted(board.config.app.replace(",", " ").split())
    release = _Release(named, not board.config.no_orders, sorted(app.tables))
    await board.database.read(_require_tables, app, release, facts)
    new_facts = {release.fact: as_text(release)}
    for table, workflow in app.tables.items():
        name, new = f"fingerprint:{table}", fingerprint_of(workflow, app.tools)
        new_facts[name] = as_text(new)
        if facts.get(name, new_facts[name]) != new_facts[name]:
            old = msgspec.json.decode(facts[name], type=Fingerprint)
            await _require_fit(app, board, table, old, new)
    await opening.open_tables(board, app.definitions())
    if changed := [{"name": k, "value": v} for k, v in new_facts.items() if facts.get(k) != v]:
        await board.database.write(rows.upsert, tables.facts, changed)


def _require_tables(
    conn: sa.Connection, app: App, release: _Release, facts: dict[str, str]
) -> None:
    """Refuse an App that lacks the table of an open case, unless a later release brought that."""
    releases = (
        msgspec.json.decode(text, type=_Release)
        for name, text in facts.items()
        if name.startswith("release:")
    )
    inherited = {table for other in releases if release.succeeds(other) for table in other.tables}
    for table in sorted({*conn.scalars(sa.select(tables.workflow_tables.c.name))} - {*app.tables}):
        newest = app.workflows.get(workflow_of(table))
        if not (newest or table in inherited):
            continue  # another App's, which other processes serve
        query = sa.select(tables.cases.c.key).filter_by(table_name=table).limit(NAMED_CASES)
        found = (query.where(queries.in_group(group)) for group in _open_groups(conn, table))
        if not (keys := [key for each in found for key in conn.scalars(each)][:NAMED_CASES]):
            continue
        cases = f"Cases such as {', '.join(keys)} are under way on {table}."
        if newest and newest.version > int(table.partition("@")[2]):
            message = f"{cases} Keep that version in the App until they end."
            raise Misconfigured("version_in_use", message)
        if not newest and release.fact not in facts:
            message = f"{cases} Keep that workflow in the App until they end, or are cancelled."
            raise Misconfigured("workflow_in_use", message)
        log.warning("cases_not_served", cause=f"{cases} They need a process of a later release.")


async def _require_fit(
    app: App, board: Blackboard, table: str, old: Fingerprint, new: Fingerprint
) -> None:
    changed = {name: was for name, was in old.tools.items() if new.tools.get(name, was) != was}
    log.info("checking_open_cases", table=table)
    harmed: dict[str, str] = {}
    async with aclosing(_open_cases(app, board, table)) as pages:
        async for page in pages:
            begun = await board.database.read(_unread_tries, page) if changed else {}
            for case in page:
                harm = _unreadable(case) if old.types != new.types else None
                stored = _stored_calls(case) | begun.get(case.key, {}) if changed else {}
                if harm := harm or next(_harm_to_calls(app, case, stored, changed), None):
                    harmed[case.key] = harm
            if len(harmed) >= NAMED_CASES:
                break
    if harmed:
        lines = "".join(f"  {key}: {harm}\n" for key, harm in islice(harmed.items(), NAMED_CASES))
        raise Misconfigured(
            "change_breaks_cases",
            f"The App has changed in a way that would repeat or strand the work of open cases, "
            f"such as:\n{lines}Run the previous release until they have moved on, or keep the old "
            f"models and tools for {table} and give the new ones to a higher version. A changed "
            "tool then needs a name of its own.",
        )


def _unreadable(case: Case) -> str | None:
    if case.reason and case.reason.code == "unreadable":
        return None  # it is before a person already, and not for this change
    for part in ("input", "results", *(["state"] if case.workflow.state else [])):
        try:
            getattr(case, part)
        except (Exception, Park):  # a validator may raise anything
            return f"the new models cannot read its {part}."
    return None


def _stored_calls(case: Case) -> dict[str, Record]:
    """Those of its present visit, and those that it has still to reach."""
    records = {key: calls.decode_record(text) for key, text in case.stored.calls().items()}
    later = {key: record for key, record in records.items() if record.ahead or record.key}
    return later | calls.present_calls(case.key, case.stored)


def _unread_tries(conn: sa.Connection, cases: list[Case]) -> dict[str, dict[str, Record]]:
    """By case, the calls that only the ledger knows of, as after a worker was killed."""
    ledger = tables.ledger.c
    last = rows.highest(conn, ledger.key, ledger.number, [case.key for case in cases])
    return {
        case.key: {
            row.call: calls.decode_record(row.detail)
            for row in calls.rows_after(conn, case.key, case.stored.ledger)
            if row.kind in ("try", "inherited")
            and row.call.startswith(calls.run_prefix(case.key, case.run))
        }
        for case in cases
        if last.get(case.key, 0) > case.stored.ledger
    }


def _harm_to_calls(
    app: App, case: Case, records: dict[str, Record], changed: dict[str, ToolFingerprint]
) -> Iterator[str]:
    for key, call in records.items():
        if call.tool in changed and call.arguments:
            key_fields = "".join(key.removeprefix(case.key).partition("[")[1:])
            if harm := _harm(app.tools[call.tool], changed[call.tool], call, key_fields):
                yield f"it has a call of {call.tool}, {harm}."


def _harm(tool: Tool[Any, Any], was: ToolFingerprint, call: Record, key_fields: str) -> str | None:
    if list(tool.key) != was.key:
        return f"whose key changed from {was.key} to {list(tool.key)}"
    for flag in ("read_only", "local", "idempotent"):
        if getattr(tool, flag) != getattr(was, flag):
            return f"which {'stopped' if getattr(was, flag) else 'began'} being {flag}"
    try:
        given = [tool.arguments.load(text) for text in (call.arguments, call.proposed) if text]
        if call.output:
            tool.outputs.load(call.output)
    except Exception:  # a validator may raise anything
        return "whose stored arguments or output the new models cannot read"
    if not tool.read_only and key_fields not in map(tool.key_of, given):
        return "whose arguments give another key under the new model"
    return None


async def _open_cases(app: App, board: Blackboard, table: str) -> AsyncGenerator[list[Case], None]:
    workflow = app.tables[table]
    for _, phase, status in await board.database.read(_open_groups, table):
        cursor = None
        while True:
            page = await board.database.read(
                queries.oldest_first, workflow.name, [(phase, status)], cursor, PAGE
            )
            keys = [CaseKey(workflow.name, case_id).text for case_id in page.items]
            yield [
                Case(workflow, key, stored, board.now_ms())
                for key, stored in (await board.read(keys)).items()
                if stored.table == table and stored.status != "done"
            ]
            if not (cursor := page.next):
                break


def _open_groups(conn: sa.Connection, table: str) -> list[Group]:
    groups: set[Group] = {
        (group.workflow, group.phase, group.status)
        for group in totals.read(conn)
        if group.table_name == table and group.status != "done"
    }
    return [queries.unplaced(workflow_of(table)), *sorted(groups)]
