"""A worker that stalls at the worst moment of a turn, which a frozen process seldom hits."""

import asyncio
import itertools
from collections import defaultdict
from contextlib import suppress

from phaseboard import Case, Outage
from phaseboard.agents.turn import Turn

CASES = 12
# After its tool has run: until just after the lease, or until another worker has ended the order.
# Or before its tool runs, until the order has been cancelled.
WAYS = ("late", "overtaken", "cancelled")
PHASES = ("payment_processing", "inventory_check", "payment_processing", "fulfillment")


class StallingToolbox:
    """Outlasts its lease in one of the WAYS, which is `stalled` once that has come about."""

    def __init__(self, toolbox, load, expires, way):
        self._toolbox, self._load, self._expires, self._way = toolbox, load, expires, way
        self.stalled = None

    def __getattr__(self, name):
        return getattr(self._toolbox, name)

    async def run(self, tool, call):
        order_id, way = call.case.id, self._way
        call.start_by_ms = 0  # it stalls just after the engine has seen that it is in time
        if way == "cancelled":
            taken = await self._load.cancel(order_id)
            if not (taken and await self._load.outcome(order_id) == "cancelled"):
                way = "late"
        try:
            return await self._toolbox.run(tool, call)
        finally:
            await asyncio.sleep(self._expires - asyncio.get_running_loop().time())
            if way == "overtaken":
                await self._load.outcome(order_id)
            self.stalled = way


async def stall(engine, load, phase, seconds=30):
    """Play some turns in that phase late. False if there were none to be had.

    In the payment phase it goes on until it has stalled a card order in each way.
    """
    [(queue, assignment)] = [
        (q, assignment) for q, assignment in engine.app.assignments.items() if q[1] == phase
    ]
    loop = asyncio.get_running_loop()
    give_up = loop.time() + seconds
    # Card orders go round the ways, and so do the others.
    ways = defaultdict(lambda: itertools.cycle(WAYS))
    wanted = set(WAYS) if phase == "payment_processing" else set()

    async def play(partition, claim, key, stored):
        expires = loop.time() + engine.board.config.lease_seconds + 0.02
        case = Case(assignment.workflow, key, stored, partition.link.now_ms())
        by_card = getattr(case.input.payment, "token", None) == "ok"
        toolbox = StallingToolbox(engine.toolbox, load, expires, next(ways[by_card]))
        turn = Turn(partition, toolbox, assignment, claim.lease, case, claim.controls)
        with suppress(Outage):
            if await turn.play(assignment.act) == "committed" and toolbox.stalled:
                load.told.committed_late.add(case.id)
            elif toolbox.stalled == "late":
                # Once the controller has ended the lease, more than its check stops the commit.
                [now] = await partition.read([key])
                if (now.status, now.fields.get("lease")) != ("working", claim.lease):
                    return
        if by_card:
            wanted.discard(toolbox.stalled)

    while loop.time() < give_up:
        for partition in engine.board.partitions:
            try:
                claim = await partition.claim(assignment.agent, [queue], CASES, wait_for=[queue])
            except Outage:
                await asyncio.sleep(0.2)
                continue
            if claim.cases:
                await asyncio.gather(*(play(partition, claim, *case) for case in claim.cases))
                if not wanted:
                    return True
        await load.offer(CASES * 4)
    return False
