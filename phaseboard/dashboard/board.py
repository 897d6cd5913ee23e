"""The board: a workflow's table with its live counts, and charts of what has passed through it."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

import sqlalchemy as sa

from phaseboard.blackboard import queries
from phaseboard.blackboard.records import INITIAL
from phaseboard.blackboard.tables import CaseProgress, cases, flows
from phaseboard.dashboard import panels
from phaseboard.dashboard.layout import TALL, WIDE, Link, lay_out
from phaseboard.dashboard.overview import read_overview
from phaseboard.dashboard.site import Pages, View, Visit
from phaseboard.engine.access import READ, Caller, operation
from phaseboard.engine.engine import Engine
from phaseboard.phases.workflow import Workflow

pages = Pages()

# The bars of each span's chart, and the minutes in a bar.
SPANS = {"15m": (15, 1), "1h": (30, 2), "24h": (48, 30)}
RECENT_CASES = 8
# Waits are not indexed, so the longest is looked for among this many of a group's oldest cases.
OLDEST_AMONG = 500


@dataclass
class Flow:
    """What moved in a span of time."""

    first_minute: int
    bar_minutes: int
    ended: list[list[int]]  # for each bar, the cases that ended without a reason, and with one
    edges: Counter[Link] = field(default_factory=Counter)
    left: Counter[str] = field(default_factory=Counter)
    spent_ms: Counter[str] = field(default_factory=Counter)
    reasons: Counter[str] = field(default_factory=Counter)

    @property
    def ceiling(self) -> int:
        """A round, even number that no bar exceeds."""
        most = max(map(sum, self.ended))
        step: int = 2 * 10 ** (len(str(max(most - 1, 1))) - 1)
        return max(-(-most // step), 1) * step


@dataclass
class Figures:
    counts: dict[str, Counter[str]]  # by phase, then status
    amounts: dict[str, dict[str, Decimal]]  # by phase, then unit
    oldest: dict[str, int]
    flow: Flow
    recent: list[CaseProgress]


@operation(READ)
async def read_figures(
    engine: Engine, caller: Caller, workflow: Workflow[Any], span: str
) -> Figures:
    sums = await engine.sums(workflow.name)
    counts = defaultdict[str, Counter[str]](Counter)
    for (phase, status), count in sums.counts.items():
        counts[workflow.start if phase == INITIAL else phase][status] += count

    def read(conn: sa.Connection) -> Figures:
        flow = _flow(conn, workflow, *SPANS[span], engine.now_ms())
        newest = queries.Search(workflow.name, limit=RECENT_CASES)
        recent = queries.search_as(conn, CaseProgress, newest).items
        return Figures(counts, sums.amounts, _oldest(conn, workflow.name, sums), flow, recent)

    return await engine.read(read)


@pages.get("/", read_figures)
@pages.get("/board/{name:text}", read_figures)
async def show_board(visit: Visit, name: str | None = None) -> View:
    app = visit.engine.app
    workflow = app.workflow(name or app.first_workflow)
    span = visit.asked("span") if visit.asked("span") in SPANS else "1h"
    figures = await read_figures(visit.engine, visit.caller, workflow, span)
    context = {
        "overview": await read_overview(visit),
        "workflow": workflow,
        "layouts": {"wide": lay_out(workflow, WIDE), "tall": lay_out(workflow, TALL)},
        "figures": figures,
        "statuses": sum(figures.counts.values(), Counter[str]()),
        "span": span,
        "spans": SPANS,
        "empty_hint": not figures.recent and await panels.fill(visit, "empty_board", workflow.name),
    }
    return View("board.html", context)


def _flow(conn: sa.Connection, workflow: Workflow[Any], bars: int, size: int, now_ms: int) -> Flow:
    first = (now_ms // 60_000 // size - bars + 1) * size
    flow = Flow(first, size, [[0, 0] for _ in range(bars)])
    c, count = flows.c, sa.func.sum(flows.c["count"])
    lately = (c.workflow == workflow.name) & c.minute.between(first, first + bars * size - 1)
    by_edge = sa.select(c.source, c.target, c.reason, count, sa.func.sum(c.total_ms)).where(lately)
    for source, target, reason, moved, ms in conn.execute(
        by_edge.group_by(c.source, c.target, c.reason)
    ):
        flow.edges[source, target] += int(moved)
        flow.left[source] += int(moved)
        flow.spent_ms[source] += int(ms)
        if reason:
            flow.reasons[reason] += int(moved)
    bar = (c.minute // sa.literal_column(str(size), sa.Integer)).label("bar")
    by_bar = sa.select(bar, c.target, c.reason, count).where(lately, c.target.in_(workflow.finals))
    for at, target, reason, moved in conn.execute(by_bar.group_by(bar, c.target, c.reason)):
        flow.ended[at - first // size][bool(reason or workflow.finals[target].failed)] += int(moved)
    return flow


def _oldest(conn: sa.Connection, workflow: str, sums: queries.Sums) -> dict[str, int]:
    """When the case that has been longest in each phase entered it."""
    oldest: dict[str, int] = {}
    for phase, status in {(p, "ready" if s == "working" else s) for p, s in sums.counts}:
        if status != "done":
            group = sa.select(cases.c.entered_ms).where(queries.in_group((workflow, phase, status)))
            first = group.order_by(cases.c.accepted_us).limit(OLDEST_AMONG).subquery()
            if since := conn.scalar(sa.select(sa.func.min(first.c.entered_ms))):
                oldest[phase] = min(since, oldest.get(phase, since))
    return oldest
