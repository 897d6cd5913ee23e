"""A worker that stalls at the worst moment of a turn, which a frozen process seldom hits."""

import asyncio
import itertools
from collections import defaultdict
from contextlib import suppress

from phaseboard import Case, Outage
from phaseboard.agents.turn import Turn

CASES = 12
PHASES = ("payment_processing", "inventory_check", "payment_processing", "fulfillment")


class StallingToolbox:
    """Outlasts its lease: before the tool runs, while the order is cancelled, or just after."""

    def __init__(self, toolbox, load, expires, cancel):
        self._toolbox, self._load, self._expires, self._cancel = toolbox, load, expires, cancel
        self.stalled = self.cancelled = False

    def __getattr__(self, name):
        return getattr(self._toolbox, name)

    async def run(self, tool, call):
        if self._cancel and await self._load.cancel(call.case.id):
            self.cancelled = await self._load.outcome(call.case.id) == "cancelled"
        try:
            return await self._toolbox.run(tool, call)
        finally:
            await asyncio.sleep(self._expires - asyncio.get_running_loop().time())
            self.stalled = True


async def stall(engine, load, phase, seconds=20):
    """Play some turns in that phase late. False if there were none to be had.

    In the payment phase it goes on until it has stalled a card order in both ways.
    """
    [(queue, assignment)] = [
        (q, assignment) for q, assignment in engine.app.assignments.items() if q[1] == phase
    ]
    loop = asyncio.get_running_loop()
    give_up = loop.time() + seconds
    # Whether the order is cancelled meanwhile: card orders and the others each take turns.
    ways = defaultdict(lambda: itertools.cycle([False, True]))
    wanted = {False, True} if phase == "payment_processing" else set()

    async def play(partition, claim, key, stored):
        expires = loop.time() + engine.board.config.lease_seconds + 0.02
        case = Case(assignment.workflow, key, stored, partition.link.now_ms())
        by_card = getattr(case.input.payment, "token", None) == "ok"
        toolbox = StallingToolbox(engine.toolbox, load, expires, cancel=next(ways[by_card]))
        turn = Turn(partition, toolbox, assignment, claim.lease, case, claim.controls)
        with suppress(Outage):
            if await turn.play(assignment.act) == "committed" and toolbox.stalled:
                load.told.committed_late.add(case.id)
        if by_card and toolbox.stalled:
            wanted.discard(toolbox.cancelled)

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
