"""Runs one call of an isolated tool, in this worker's process and under the tool's limits."""

import resource
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from phaseboard.blackboard import calls, queries
from phaseboard.blackboard.records import CaseKey
from phaseboard.client.answers import Json
from phaseboard.contracts.errors import Error, Outage
from phaseboard.contracts.interrupts import Interrupt
from phaseboard.contracts.redaction import start_noting_secrets
from phaseboard.jobs.kinds import RunningJob
from phaseboard.phases.leaving import way_out
from phaseboard.tools import gates, isolated, tries
from phaseboard.tools.call import Call
from phaseboard.tools.tool import Tool

MAX_OUTPUT_BYTES = 1_000_000  # it is kept on the board with its case
_USAGE = Path("/proc/self/statm")


async def run(job: RunningJob) -> Json:
    asked, engine = job.request, job.engine
    start_noting_secrets()
    engine.seal.choose()
    if (tool := engine.app.tools.get(asked["tool"])) is None:
        raise Outage("unknown_tool", f"This `phaseboard jobs` has no tool {asked['tool']!r}.")
    case = await engine.case(*CaseKey.parse(asked["case"]))
    key = str(asked["key"])
    record = calls.present_calls(case.key, case.stored).get(key)
    restored_ms = await engine.read(queries.restored_ms)
    if not tool.idempotent and restored_ms and job.created_ms < restored_ms:
        return isolated.failure(Outage("interrupted", tries.RESTORED))
    if record is None or (way_out(case) and not record.after_open):  # or else it is a poll
        # An idempotent job that broke off is run again, and may have had its effect by now.
        message = "It was not run, because its case was leaving the phase."
        return isolated.failure(Outage("case_moved_on", message, sent=job.attempts > 1))
    call = Call(tool.arguments.load(record.arguments), case, record.key or key, engine.resources)
    try:
        with _limits(tool):
            output = gates.check_output(tool, call, await tool.runs_on(tool.start, call))
            text = tool.outputs.dump(output)
    except MemoryError:
        raise Error("out_of_memory", f"It needed more than its {tool.memory_mb} MB.") from None
    except (Exception, Interrupt) as error:
        return isolated.failure(error)
    if len(text.encode()) > MAX_OUTPUT_BYTES:
        raise Error("too_large", f"Its output may take {MAX_OUTPUT_BYTES:,} bytes.")
    return {"output": text}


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
