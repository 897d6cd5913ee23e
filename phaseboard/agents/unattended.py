"""Settles the calls of cases in remote phases, whose agents may never come for them."""

import asyncio
import secrets

import msgspec

from phaseboard.agents.remote import keep_lease
from phaseboard.agents.turn import Turn
from phaseboard.blackboard.case_hash import CaseHash
from phaseboard.blackboard.partition import as_fields
from phaseboard.blackboard.records import Controls
from phaseboard.contracts.interrupts import Interrupt
from phaseboard.engine.engine import Engine
from phaseboard.phases.case import Case
from phaseboard.phases.routing import Route

ROUND_SECONDS = 1.0
AT_ONCE = 16


async def settle_unattended(engine: Engine) -> int:
    """Give each such case the part of a turn that comes before the agent. Returns how many."""
    assignments, settled = engine.app.assignments, 0
    tables = {table: True for (table, _), each in assignments.items() if not each.act}
    for partition in engine.board.partitions if tables else ():
        lease, lease_ms = secrets.token_hex(8), int(engine.board.config.lease_seconds * 1000)
        args = {"tables": tables, "limit": AT_ONCE, "lease": lease, "lease_ms": lease_ms}
        controls, taken = await partition.link.run("unsettled", args)
        turns = []
        for key, flat in taken:
            stored = CaseHash(as_fields(flat))
            assignment = assignments[stored.table, stored.phase]
            case = Case(assignment.workflow, key, stored, partition.link.now_ms())
            switches = msgspec.json.decode(controls, type=Controls)
            turns.append(Turn(partition, engine.toolbox, assignment, lease, case, switches))
        await asyncio.gather(*(_settle(engine, turn) for turn in turns))
        settled += len(turns)
    return settled


async def _settle(engine: Engine, turn: Turn) -> None:
    turn.enter_task()
    turn.tools.accounts.handed = True
    keeper = asyncio.create_task(keep_lease(engine, turn, "controller"))
    try:
        outcome: Route | BaseException = await turn.start() or Route("release")
    except (Exception, Interrupt) as failure:
        outcome = failure
    try:
        await turn.end(outcome)
    finally:
        keeper.cancel()
