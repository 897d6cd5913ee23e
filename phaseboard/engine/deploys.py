"""Starts an App on the board, unless it has changed in a way that harms cases that are open."""

import hashlib
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import aclosing
from typing import Any

import msgspec
import sqlalchemy as sa
import structlog

from phaseboard.blackboard import opening, queries, tables, totals
from phaseboard.blackboard.board import Blackboard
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


class _StoredCall(msgspec.Struct):
    state: str = ""
    arguments: str = ""
    proposed: str = ""
    output: str = ""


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
    harmed: dict[str, str] = {}
    async with aclosing(_open_cases(app, board, table)) as cases:
        async for case in cases:
            harm = _unreadable(case) if old.types != new.types else None
            if harm := harm or next(_harm_to_calls(app, case, changed), None):
                harmed[case.key] = harm
                if len(harmed) == NAMED_CASES:
                    break
    if harmed:
        lines = "".join(f"  {key}: {harm}\n" for key, harm in harmed.items())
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


def _harm_to_calls(app: App, case: Case, changed: dict[str, ToolFingerprint]) -> Iterator[str]:
    for key, text in case.stored.calls().items():
        path, bracket, fields = key.removeprefix(case.key).partition("[")
        name = path.rpartition("/")[2]
        if name in changed and name in case.approved_tools:
            call = msgspec.json.decode(text, type=_StoredCall)
            harm = call.arguments and _harm(app.tools[name], changed[name], call, bracket + fields)
            if harm:
                yield f"it has a call of {name}, {harm}."


def _harm(
    tool: Tool[Any, Any], was: ToolFingerprint, call: _StoredCall, key_fields: str
) -> str | None:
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


async def _open_cases(app: App, board: Blackboard, table: str) -> AsyncGenerator[Case, None]:
    workflow = app.tables[table]
    for _, phase, status in await board.database.read(_open_groups, table):
        cursor = None
        while True:
            page = await board.database.read(
                queries.oldest_first, workflow.name, [(phase, status)], cursor, PAGE
            )
            keys = [CaseKey(workflow.name, case_id).text for case_id in page.items]
            for key, stored in (await board.read(keys)).items():
                if stored.table == table and stored.status != "done":
                    yield Case(workflow, key, stored, board.now_ms())
            if not (cursor := page.next):
                break


def _open_groups(conn: sa.Connection, table: str) -> list[Group]:
    groups: set[Group] = {
        (group.workflow, group.phase, group.status)
        for group in totals.read(conn)
        if group.table_name == table and group.status != "done"
    }
    return [queries.unplaced(workflow_of(table)), *sorted(groups)]
