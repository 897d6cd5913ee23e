"""Checks the audit log: that it is whole, and that all it records was allowed at the time."""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby, starmap
from operator import attrgetter
from typing import Any

import msgspec
import sqlalchemy as sa

from phaseboard.blackboard import audit, chain, ledger_check, tables
from phaseboard.blackboard.chain import Finding, Head
from phaseboard.blackboard.records import INITIAL, Entry
from phaseboard.blackboard.tables import CaseRow, LedgerRow
from phaseboard.contracts.errors import Misconfigured

MAX_FINDINGS = 100

Stored = sa.Row[Any]


@dataclass
class Report:
    rows: int = 0
    cases: int = 0
    transitions: int = 0
    tool_calls: int = 0
    erased_cases: int = 0
    heads: list[Head] = field(default_factory=list)
    # Of `faults`, the first MAX_FINDINGS are kept. Those of the chain come first.
    faults: int = 0
    findings: list[Finding] = field(default_factory=list)

    def add(self, findings: Iterable[Finding]) -> None:
        for finding in findings:
            self.faults += 1
            if self.faults <= MAX_FINDINGS:
                self.findings.append(finding)


class _Event(msgspec.Struct, rename={"source": "from"}):
    type: str
    source: Any = None
    to: Any = None
    tool: Any = None
    input_digest: Any = None
    vouchers: Any = None


class _Phase(msgspec.Struct):
    tools: str
    edges: dict[str, bool] = {}
    final: bool = False


class _Table(msgspec.Struct):
    start: str
    phases: dict[str, _Phase]


_decode_events = msgspec.json.Decoder(list[_Event]).decode
# By table and phase: where a case may go, and what it may call.
_Rules = dict[tuple[str, str], tuple[set[str], set[str]]]


def verify(conn: sa.Connection, secret: bytes, kept: Iterable[Head] = ()) -> Report:
    """`conn` must be a snapshot. Memory grows only with the longest history of one case."""
    require_key(conn, secret)
    report, rules = Report(heads=chain.heads(conn)), _rules(conn)
    report.add(chain.check_chains(conn, secret))
    for head in kept:
        report.add(chain.check_head(conn, head))
    system = sa.select(tables.audit).where(tables.audit.c.key == "")
    for row in chain.stream(conn, system):
        report.rows += 1
        report.add(check_erasures(secret, [row], {}))
    for key, case, stored, called in _by_case(conn):
        report.rows += len(stored)
        try:
            report.add(_check_case(secret, key, case, stored, called, rules, report))
        except (msgspec.MsgspecError, TypeError):
            report.add([Finding("unreadable", f"The history of {key} cannot be read.", case=key)])
    return report


def require_key(conn: sa.Connection, secret: bytes) -> None:
    stored = conn.scalar(sa.select(tables.facts.c.value).filter_by(name="key_check"))
    if stored != audit.key_check(secret):
        message = "The audit key is not the one that this database was started with."
        raise Misconfigured("audit_key", message)


def vouchers_in(entries: Iterable[Entry]) -> dict[str, str]:
    """The latest voucher for each place of a case that an erasure has rewritten."""
    found: dict[str, str] = {}
    for entry in entries:
        for event in () if entry.version else _decode_events(entry.events):
            if event.type == "erased" and isinstance(event.vouchers, dict):
                found |= event.vouchers
    return found


def check_erasures(
    secret: bytes, stored: Iterable[Stored], vouchers: dict[str, str]
) -> Iterator[Finding]:
    for row in stored:
        place = str(row.seq)
        rewritten = row.erased_digest is not None or place in vouchers
        if rewritten and vouchers.get(place) != audit.voucher(secret, row.key, place, row.entries):
            what = "was changed: no erasure vouches for its text."
            yield chain.at_row("changed", row.partition, row.seq, what, row.key)


def input_is_true(
    secret: bytes, case: Stored | CaseRow, entries: Iterable[Entry], vouchers: dict[str, str]
) -> bool:
    if "input" in vouchers:
        return vouchers["input"] == audit.voucher(secret, case.key, "input", case.input or "")
    logged = {
        event.input_digest
        for entry in entries
        if entry.version == 1
        for event in _decode_events(entry.events)
        if event.type == "submitted"
    }
    return logged | {case.digest} == {audit.input_digest(secret, case.key, case.input)}


def _by_case(
    conn: sa.Connection,
) -> Iterator[tuple[str, Stored | None, list[Stored], list[LedgerRow]]]:
    log, ledger, by_key = tables.audit.c, tables.ledger.c, attrgetter("key")
    cases = chain.stream(conn, sa.select(tables.cases).order_by(tables.cases.c.key))
    stored = chain.stream(conn, sa.select(tables.audit).where(log.key > "").order_by(log.key))
    called = chain.stream(conn, sa.select(tables.ledger).order_by(ledger.key, ledger.number))
    merged: Iterable[Any] = heapq.merge(cases, stored, starmap(LedgerRow, called), key=by_key)
    for key, group in groupby(merged, by_key):
        found = list(group)
        rows = [row for row in found if isinstance(row, LedgerRow)]
        found = found[: len(found) - len(rows)]
        case = found.pop(0) if found and "workflow" in found[0]._fields else None
        yield key, case, sorted(found, key=attrgetter("seq")), rows


def _rules(conn: sa.Connection) -> _Rules:
    rules: _Rules = {}
    for name, definition in conn.execute(
        sa.select(*tables.workflow_tables.c["name", "definition"])
    ):
        table = msgspec.json.decode(definition, type=_Table)
        rules[name, INITIAL] = ({table.start}, set())
        for phase, step in table.phases.items():
            rules[name, phase] = (set(step.edges), set(msgspec.json.decode(step.tools)))
    return rules


def _check_case(
    secret: bytes,
    key: str,
    case: Stored | None,
    stored: Sequence[Stored],
    called: Sequence[LedgerRow],
    rules: _Rules,
    report: Report,
) -> Iterator[Finding]:
    history = [(row, entry) for row in stored for entry in audit.decode_entries(row.entries)]
    entries = [entry for _, entry in history]
    vouchers = vouchers_in(entries)
    yield from check_erasures(secret, stored, vouchers)
    yield from _check_steps(history, rules, report)
    yield from ledger_check.check(key, called, entries, erased=bool(vouchers))
    if case is None:
        # A version of 0 may be a refusal, or a note, about a case that never was.
        if any(entry.version for entry in entries):
            yield Finding("case_missing", f"{key} is in the log but not in the register.", case=key)
        return
    report.cases += 1
    report.erased_cases += bool(vouchers)
    if not input_is_true(secret, case, entries, vouchers):
        yield Finding("input_changed", f"The input of {key} is not what was accepted.", case=key)
    replayed = audit.replay(entries, case.run)
    logged = {
        "run": max([case.run, *(entry.run for entry in entries)]),
        "phase": replayed.phase or INITIAL,
        "status": replayed.status or "ready",
        "amount": replayed.amount or None,
    }
    for name, value in logged.items():
        if (shown := getattr(case, name)) != value:
            message = f"The register gives {key} the {name} {shown}, but the log says {value}."
            yield Finding("register_differs", message, case=key)


def _check_steps(
    history: Iterable[tuple[Stored, Entry]], rules: _Rules, report: Report
) -> Iterator[Finding]:
    run, version, table, phase = 0, 0, "", INITIAL
    edges, tools = set[str](), set[str]()
    for row, entry in history:
        if not entry.version:
            continue
        faults = []
        if entry.run != run:
            if entry.run != run + 1 or edges:  # only a final phase has none
                faults.append(("run_revived", f"starts run {entry.run} while run {run} stands."))
            run, version, table, phase = entry.run, 0, entry.changed.table, INITIAL
            edges, tools = rules.get((table, phase), (set(), set()))
        if entry.version != version + 1:
            faults.append(("gap", f"has step {entry.version} of its case after step {version}."))
        if faults and not table:  # its first row is gone, so there is nothing to judge the rest by
            yield chain.at_row(faults[-1][0], row.partition, row.seq, faults[-1][1], row.key)
            return
        version = entry.version
        for event in _decode_events(entry.events):
            if event.type == "transition":
                report.transitions += 1
                if event.source != phase or event.to not in edges:
                    what = f"moves from '{phase}' to '{event.to}', which {table} does not allow."
                    faults.append(("illegal_transition", what))
                phase = event.to
                edges, tools = rules.get((table, phase), (set(), set()))
            elif event.type == "tool_call":
                report.tool_calls += 1
                if event.tool not in tools:
                    what = f"calls {event.tool} in '{phase}', which {table} does not allow."
                    faults.append(("not_approved", what))
        if (entry.changed.phase or phase) != phase:
            faults.append(("illegal_transition", f"leaves '{phase}' without a transition."))
        for code, what in faults:
            yield chain.at_row(code, row.partition, row.seq, what, row.key)
