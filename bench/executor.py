"""What the executor adds to one small call, beyond awaiting the function itself. No server.

python bench/executor.py [--calls 5000]

Each call is the first of a fresh turn, and is timed in CPU time. The turns are dry runs, so
writing the ledger is not counted.
"""

import argparse
import asyncio
import gc
import statistics
import time

from pydantic import BaseModel

from phaseboard import PARK, Case, Final, Phase, Resources, Tools, Workflow, tool
from phaseboard.blackboard.case_hash import CaseHash
from phaseboard.tools.journal import Journal
from phaseboard.tools.toolbox import Toolbox

ROUNDS = 7


class Line(BaseModel):
    sku: str
    units: int


async def echo(line: Line) -> Line:
    return line


async def holds(line: Line) -> bool:
    return True


async def computed(line: Line) -> dict[str, int]:
    return {"units": 2}


def gated(fresh, right):
    made = tool(echo)
    made.require(lambda line: line.units > 0)
    made.state_gate(fresh)
    made.check_gate(right)
    made.authority_gate(fresh)
    return made


async def added_us(subject, calls: int) -> float:
    phases = [Phase("work", tools=[subject], edges=["end"], on_error=PARK), Final("end")]
    workflow = Workflow("bench", input=Line, phases=phases)
    toolbox, line = Toolbox({"echo": subject}, Resources({})), Line(sku="MUG", units=2)
    fields = {"current_phase": "work", "run": "1", "visit": "1", "approved_tools": '["echo"]'}
    cases = [
        Case(workflow, f"bench/{n}", CaseHash(dict(fields)), 0, dry_run=True) for n in range(calls)
    ]
    turns = [Tools(case, toolbox, Journal(case, None, toolbox.tools)) for case in cases]
    gc.collect()
    began = time.process_time()
    for number, turn in enumerate(turns):
        await turn.call(subject, line)
        if number % 100 == 0:
            await asyncio.sleep(0)  # the loop clears its cancelled timers, as it would at work
    between = time.process_time()
    for _ in turns:
        await echo(line)
    return (2 * between - began - time.process_time()) / calls * 1e6


async def main(calls: int) -> None:
    for name, subject in {
        "read-only": tool(read_only=True)(echo),
        "deterministic, cached": tool(deterministic=True)(echo),
        "with effects": tool(echo),
        "with effects, a rule, three async gates": gated(holds, computed),
        "the same with plain gates (a thread each)": gated(lambda _: True, lambda _: {"units": 2}),
    }.items():
        rounds = [await added_us(subject, calls) for _ in range(ROUNDS)]
        spread = f"{min(rounds):.1f} to {max(rounds):.1f}"
        print(f"{name:44}{statistics.median(rounds):7.1f} µs  ({spread})")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=5000)
    asyncio.run(main(parser.parse_args().calls))
