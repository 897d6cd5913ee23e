"""Runs one call of an isolated tool, in this worker's process and under the tool's limits."""

import resource
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from phaseboard.blackboard import restored
from phaseboard.contracts.errors import Error, Invalid, Outage
from phaseboard.contracts.interrupts import Interrupt
from phaseboard.jobs.work import Work
from phaseboard.storage.rows import Row
from phaseboard.tools import gates, isolated
from phaseboard.tools.call import Call
from phaseboard.tools.journal import Journal
from phaseboard.tools.tool import Tool

MAX_OUTPUT_BYTES = 1_000_000  # it is kept on the board with its case
_USAGE = Path("/proc/self/statm")


def run(work: Work) -> Row:
    asked, engine = work.job["request"], work.engine
    if (tool := engine.app.tools.get(asked["tool"])) is None:
        raise Outage("unknown_tool", f"This `phaseboard jobs` has no tool {asked['tool']!r}.")
    workflow, _, case_id = asked["case"].partition("/")
    case = work.runner.run(engine.case(workflow, case_id))
    journal = Journal(case, engine.catch_up)
    if not asked["key"].startswith(journal.key("")):
        raise Invalid("case_moved_on", "It was not run, because its case had left the phase.")
    named = (case.key, case.run, str(asked["key"]))
    if not tool.idempotent and engine.database.transact(restored.in_doubt, *named):
        return isolated.failure(Outage("interrupted", restored.CAUSE))
    args = tool.input.model_validate_json(journal.get(asked["key"]).arguments)
    call = Call(args, case, asked["key"], engine.resources)

    async def perform() -> Any:
        return await tool.run(call)

    try:
        with _limits(tool):
            output = gates.check_output(tool, call, work.runner.run(perform()))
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
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.setitimer(signal.ITIMER_REAL, tool.timeout.total_seconds())
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        resource.setrlimit(resource.RLIMIT_DATA, before)
