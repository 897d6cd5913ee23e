"""Figures for Prometheus about the whole system, read from SQL and the board when it asks.

No worker counts anything, and every API process gives the same answer.
"""

import asyncio
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Annotated, Any

import sqlalchemy as sa
from fastapi import APIRouter, Request, Response

from phaseboard.api.access import allowed
from phaseboard.api.wire import engine_of, problems
from phaseboard.blackboard import controls, queries, tables, totals
from phaseboard.blackboard.records import INITIAL, workflow_of
from phaseboard.contracts.errors import Outage
from phaseboard.contracts.statuses import STATUSES
from phaseboard.engine.access import READ, Caller
from phaseboard.engine.engine import Engine

BOARD_SECONDS = 3
DAY_MINUTES = 1440

Labels = tuple[str, ...]

# Each figure's labels and help. A name that ends in _total is a counter.
FIGURES: dict[str, tuple[str, str]] = {
    "board_up": ("", "1 if Redis answers. If not, cases are counted as last archived."),
    "cases": ("workflow phase status", "Cases in each phase and status, finished ones included."),
    "oldest_case_seconds": ("workflow phase status", "The longest stay in the phase so far."),
    "amount": ("workflow phase unit", "The sum of the amounts of the cases in a phase."),
    "transitions_total": ("workflow from to reason", "Moves. `reason` is why a case ended."),
    "phase_seconds_total": ("workflow phase", "Time spent in a phase by the cases that left it."),
    "phase_workers": ("workflow phase agent", "Live workers of the phase's agent."),
    "phase_paused": ("workflow phase", "1 while an operator has paused the phase."),
    "tool_off": ("tool", "1 while an operator has switched the tool off."),
    "approvals_open": ("", "Calls that wait for a person."),
    "oldest_approval_seconds": ("", "The age of the oldest open request for approval."),
    "discrepancies_open": ("", "Calls on which the ledger and a case disagree, until dismissed."),
    "archive_lag_seconds": ("", "The age of the oldest event that is not yet in SQL."),
    "timers_late_seconds": ("", "How late the most overdue lease, wake-up or deadline is."),
}

router = APIRouter(tags=["operations"], responses=problems())


@dataclass
class _Reading:
    values: dict[str, dict[Labels, Any]] = field(
        default_factory=lambda: {name: defaultdict(int) for name in FIGURES}
    )

    def collect(self) -> Iterator[Any]:
        from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

        for name, (labels, text) in FIGURES.items():
            kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
            family = kind(f"phaseboard_{name}", text, labels=labels.split())
            for group, value in sorted(self.values[name].items()):
                family.add_metric(group, float(value))
            yield family


@router.get("/metrics", response_class=Response)
async def metrics(request: Request, _: Annotated[Caller, allowed(READ)]) -> Response:
    from prometheus_client import generate_latest

    engine, reading = engine_of(request), _Reading()
    if not hasattr(request.app.state, "old_flows"):
        request.app.state.old_flows = {}
    await engine.database.read(_read_sql, engine, reading.values, request.app.state.old_flows)
    reading.values["board_up"][()] = 0
    with suppress(Outage, TimeoutError):
        async with asyncio.timeout(BOARD_SECONDS):
            await _read_board(engine, reading.values)
    return Response(generate_latest(reading), media_type="text/plain; version=0.0.4")


def _read_sql(
    conn: sa.Connection,
    engine: Engine,
    values: Mapping[str, dict[Labels, Any]],
    old_flows: dict[int, list[Any]],
) -> None:
    now_ms, switches = engine.board.now_ms(), controls.read(conn)
    # A series that starts at zero lets an alert see its first rise.
    for assignment in engine.app.assignments.values():
        name, phase = assignment.workflow.name, assignment.phase
        values["phase_paused"][name, phase] = f"{name}/{phase}" in switches.paused
        values["cases"].update({(name, phase, s): 0 for s in STATUSES if s != "done"})
    for tool in engine.app.tools:
        values["tool_off"][tool,] = tool in switches.tools_off
    for group in totals.read(conn):
        values["cases"][group.workflow, group.phase, group.status] += group.count
        if group.unit:
            at = group.workflow, group.phase, group.unit
            values["amount"][at] += float(group.amount)
    for name in engine.app.workflows:
        unplaced = sa.select(sa.func.count()).where(queries.in_group((name, INITIAL, "ready")))
        values["cases"][name, INITIAL, "ready"] = conn.scalar(unplaced)
    for name, phase, status in queries.groups(conn):
        if status != "done":
            first = sa.select(sa.func.min(tables.cases.c.entered_ms))
            entered = conn.scalar(first.where(queries.in_group((name, phase, status))))
            values["oldest_case_seconds"][name, phase, status] = _age(now_ms, entered)

    asked = tables.approvals.c
    open_ones = sa.select(sa.func.count(), sa.func.min(asked.asked_ms)).where(asked.state == "open")
    values["approvals_open"][()], asked_ms = conn.execute(open_ones).one()
    values["oldest_approval_seconds"][()] = _age(now_ms, asked_ms)
    undismissed = sa.select(sa.func.count()).where(tables.discrepancies.c.state == "open")
    values["discrepancies_open"][()] = conn.scalar(undismissed)

    # Minutes more than a day old no longer change, so they are summed once a day.
    cut = (now_ms // 60_000 // DAY_MINUTES - 1) * DAY_MINUTES
    if (old := old_flows.get(cut)) is None:
        old_flows.clear()
        old = old_flows[cut] = _flows(conn, engine, tables.flows.c.minute < cut)
    for name, source, target, reason, count, ms in old + _flows(
        conn, engine, tables.flows.c.minute >= cut
    ):
        values["transitions_total"][name, source, target, reason] += int(count)
        if source != INITIAL:
            values["phase_seconds_total"][name, source] += int(ms) / 1000


def _flows(conn: sa.Connection, engine: Engine, when: sa.ColumnElement[bool]) -> list[Any]:
    flows = tables.flows.c
    edge = (flows.workflow, flows.source, flows.target, flows.reason)
    query = sa.select(*edge, sa.func.sum(flows["count"]), sa.func.sum(flows.total_ms))
    known = flows.workflow.in_(engine.app.workflows)
    return list(conn.execute(query.where(known, when).group_by(*edge)))


async def _read_board(engine: Engine, values: Mapping[str, dict[Labels, Any]]) -> None:
    census = await engine.board.census()
    lags, lates = [0.0], [0.0]
    for partition in engine.board.partitions:
        link = partition.link
        # The log is trimmed as it is archived.
        for position, _ in await link.send(("XRANGE", f"{link.prefix}log", "-", "+", "COUNT", 1)):
            lags.append(_age(link.now_ms(), int(position.partition("-")[0])))
        if first := await link.send(("ZRANGE", f"{link.prefix}timers", 0, 0, "WITHSCORES")):
            lates.append(_age(link.now_ms(), int(float(first[1]))))
    values["archive_lag_seconds"][()], values["timers_late_seconds"][()] = max(lags), max(lates)
    cases = values["cases"]
    cases |= {group: 0 for group in cases if group[1] != INITIAL and group[2] != "done"}
    for (table, phase, status), count in census.counts.items():
        if status != "done":
            cases[workflow_of(table), phase, status] += count
    for assignment in engine.app.assignments.values():
        at = assignment.workflow.name, assignment.phase, assignment.agent
        values["phase_workers"][at] = len(census.workers.get(assignment.agent, ()))
    values["board_up"][()] = 1


def _age(now_ms: int, then_ms: int | None) -> float:
    return max(0, now_ms - then_ms) / 1000 if then_ms else 0
