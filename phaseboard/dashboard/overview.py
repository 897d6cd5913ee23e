"""What the frame of every page says: is all well, and does anything need a person?"""

import asyncio
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field

import sqlalchemy as sa

from phaseboard.api.app import has_shop
from phaseboard.blackboard import controls, totals
from phaseboard.blackboard.records import Census, Controls
from phaseboard.blackboard.tables import approvals
from phaseboard.contracts.errors import Outage
from phaseboard.engine.app import App
from phaseboard.engine.engine import Engine
from phaseboard.shop.books import job as reconciliation
from phaseboard.shop.fulfillment import picking
from phaseboard.shop.payment.events import unknown_outcomes
from phaseboard.storage.rows import Row

CENSUS_SECONDS = 2


@dataclass
class Overview:
    controls: Controls
    approvals: int
    parked: Counter[str] = field(default_factory=Counter)  # by workflow
    holds: list[Row] = field(default_factory=list)
    unsettled: list[Row] = field(default_factory=list)
    reconciliation: Row | None = None  # the last one, if it went wrong
    census: Census | None = None  # None while Redis is away
    # Agents that have work and no process, with the number of cases that wait for each.
    missed: Counter[str] = field(default_factory=Counter)

    @property
    def needs(self) -> int:
        return self.approvals + self.parked.total() + len(self.holds) + len(self.unsettled)


async def read(engine: Engine) -> Overview:
    found = await engine.database.read(_stored, engine)
    if has_shop(engine.app):
        found.unsettled = await unknown_outcomes(engine)
    last = await reconciliation.latest(engine)
    if last and (last["count"] or last["state"] == "failed"):
        found.reconciliation = last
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
                found.missed[assignment.agent] += count
    return found


def observing(app: App) -> list[str]:
    """The contracts that log what breaks them and let it through."""
    found = [f"tool {tool.name}" for tool in app.tools.values() if tool.observe]
    for workflow in app.tables.values():
        if workflow.state and workflow.state.observe:
            found.append(f"state {workflow.state.name}")
        for name, phase in workflow.steps.items():
            found += [f"edge {name} → {edge.to}" for edge in phase.routes if edge.observe]
    return list(dict.fromkeys(found))


def _stored(conn: sa.Connection, engine: Engine) -> Overview:
    waiting = conn.scalar(sa.select(sa.func.count()).where(approvals.c.state == "open"))
    found = Overview(controls.read(conn), waiting or 0)
    for group in totals.read(conn):
        if group.status == "parked":
            found.parked[group.workflow] += group.count
    if has_shop(engine.app):
        found.holds = picking.list_holds(conn)["orders"]
    return found
