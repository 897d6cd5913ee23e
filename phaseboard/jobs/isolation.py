"""Runs one call of an isolated tool, in this worker's process and under the tool's limits."""

import resource
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from phaseboard.blackboard import restored
from phaseboard.blackboard.records import CaseKey
from phaseboard.client.answers import Json
from phaseboard.contracts.errors import Error, Invalid, Outage
from phaseboard.contracts.interrupts import Interrupt
from phaseboard.jobs.kinds import RunningJob
from phaseboard.tools import gates, isolated
from phaseboard.tools.call import Call
from phaseboard.tools.journal import Journal
from phaseboard.tools.tool import Tool

MAX_OUTPUT_BYTES = 1_000_000  # it is kept on the board with its case
_USAGE = Path("/proc/self/statm")


async def run(job: RunningJob) -> Json:
    asked, engine = job.request, job.engine
    if (tool := engine.app.tools.get(asked["tool"])) is None:
        raise Outage("unknown_tool", f"This `phaseboard jobs` has no tool {asked['tool']!r}.")
    case = await engine.case(*CaseKey.parse(asked["case"]))
    journal = Journal(case, engine.catch_up)
    if not asked["key"].startswith(journal.key("")):
        raise Invalid("case_moved_on", "It was not run, because its case had left the phase.")
    named = (case.key, case.run, str(asked["key"]))
    if not tool.idempotent and engine.database.transact(restored.in_doubt, *named):
        return isolated.failure(Outage("interrupted", restored.CAUSE))
    args = tool.input.model_validate_json(journal.get(asked["key"]).arguments)
    call = Call(args, case, asked["key"], engine.resources)
    try:
        with _limits(tool):
            output = gates.check_output(tool, call, await tool.run(call))
            text = tool.output.dump_json(output, by_alias=True, round_trip=True)
    except MemoryError:
        raise Error("out_of_memory", f"It needed more than its {tool.memory_mb} MB.") from None
    except (Exception, Interrupt) as error:
        return isolated.failure(error)
    if len(text) > MAX_OUTPUT_BYTES:
        raise Error("too_large", f"Its output may take {MAX_OUTPUT_BYTES:,} bytes.")
    return {"output": text.decode()}


@contextmanager
def _limits(tool: Tool[Any, Any]) -> Iterator[None]:
    """The kernel enforces both, so they also hold for code that never returns to Python."""
    before = resource.getrlimit(resource.RLIMIT_DATA)
    if _USAGE.exists():  # only Linux counts mapped memory against the limit
        inherited = int(_USAGE.read_text().split()[5]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_DATA, (inherited + tool.memory_mb * 2**20, before[1]))
    # RQ counts whole seconds from the start of the job, and this limit is for the tool alone.
    timer = signal.setitimer(signal.ITIMER_REAL, tool.timeout.total_seconds())
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, *timer)
        resource.setrlimit(resource.RLIMIT_DATA, before)
