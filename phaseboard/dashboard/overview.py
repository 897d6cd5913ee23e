"""What every page says: is all well, and does anything need a person?"""

import asyncio
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field

import sqlalchemy as sa

from phaseboard.blackboard import controls, totals
from phaseboard.blackboard.records import Census, Controls
from phaseboard.blackboard.tables import approvals, discrepancies
from phaseboard.contracts.errors import Outage
from phaseboard.dashboard import panels
from phaseboard.dashboard.site import Visit

CENSUS_SECONDS = 2


@dataclass
class Overview:
    controls: Controls
    approvals: int
    discrepancies: int
    parked: Counter[str] = field(default_factory=Counter)  # by workflow
    inbox_panels: list[panels.Loaded] = field(default_factory=list)
    census: Census | None = None  # None while Redis is away
    # Agents that have work and no process, with the number of cases that wait for each.
    missing_agents: Counter[str] = field(default_factory=Counter)

    @property
    def inbox_counts(self) -> Counter[str]:
        """How many things of each kind need a person. The Apps' kinds follow, by name."""
        counts = Counter({"to approve": self.approvals, "parked": self.parked.total()})
        counts["discrepancy" if self.discrepancies == 1 else "discrepancies"] = self.discrepancies
        for kind, count in sorted((p.panel.counted_as or "", p.count) for p in self.inbox_panels):
            counts[kind] += count
        return +counts

    @property
    def inbox_total(self) -> int:
        return self.inbox_counts.total()


async def read_overview(visit: Visit) -> Overview:
    engine = visit.engine
    found = await engine.read(_stored)
    found.inbox_panels = await panels.load(visit, "inbox")
    with suppress(Outage, TimeoutError):
        async with asyncio.timeout(CENSUS_SECONDS):
            census = found.census = await engine.board.census()
        for (table, phase, status), count in census.counts.items():
            assignment = engine.app.assignments.get((table, phase))
            if (
                count
                and assignment
                and status in ("ready", "working")
                and assignment.agent not in census.workers
            ):
                found.missing_agents[assignment.agent] += count
    return found


def _stored(conn: sa.Connection) -> Overview:
    waiting = conn.scalar(sa.select(sa.func.count()).where(approvals.c.state == "open"))
    undismissed = conn.scalar(sa.select(sa.func.count()).where(discrepancies.c.state == "open"))
    found = Overview(controls.read(conn), waiting or 0, undismissed or 0)
    for group in totals.read(conn):
        if group.status == "parked":
            found.parked[group.workflow] += group.count
    return found
