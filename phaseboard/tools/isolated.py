"""How a call of an isolated tool goes to `phaseboard jobs`, and how its outcome comes back.

The request is an event in the audit log, and the outcome is a signal named after the job.
"""

import hashlib
from typing import Any

from phaseboard.contracts.errors import Error, Outage, Refused
from phaseboard.contracts.interrupts import Park, Undo, Wait
from phaseboard.contracts.rules import describe, printable
from phaseboard.tools.call import Call
from phaseboard.tools.journal import Journal, Record
from phaseboard.tools.tool import Tool

# A request is repeated, in case a `jobs` process that did not know the tool passed over it.
ASK_AGAIN_SECONDS = 600

_CODED: dict[str, type[Error | Park | Undo]] = {
    kind.__name__: kind for kind in (Refused, Outage, Park, Undo, Error)
}


def signal(job_id: str) -> str:
    return f"job:{job_id}"


def job_id(key: str, record: Record) -> str:
    """The same for a repeated request, so that SQL takes it only once."""
    return "tool-" + hashlib.sha256(f"{key}#{record.tries}".encode()).hexdigest()[:32]


def wait_for_job(
    tool: Tool[Any, Any], call: Call, record: Record, journal: Journal, passed: list[str]
) -> Any:
    """The job's answer. Until there is one, the case waits."""
    if record.state != "begun":
        record.state, record.tries = "begun", record.tries + 1
    journal.put(call.key, record)
    job = job_id(call.key, record)
    if answer := call.case.signal(signal(job)):
        if tool.idempotent and "output" not in answer:
            record.tries += 1  # so the next try is a new job
        return answer
    call.case.events.append(
        {
            "type": "job_requested",
            "job": job,
            "tool": tool.name,
            "key": call.key,
            "idempotent": tool.idempotent,
            "gates": passed,
        }
    )
    raise Wait("job", ASK_AGAIN_SECONDS)


def failure(error: BaseException) -> dict[str, Any]:
    """What a tool raised, as an answer."""
    if isinstance(error, Wait):
        return {"wait": [error.on, error.seconds]}
    for name, kind in _CODED.items():
        if isinstance(error, kind):
            return {"raised": name, "code": error.code, "message": printable(error.message)}
    return failure(Error("job_failed", describe(error)))


def output_of(answer: dict[str, Any]) -> bytes:
    """The tool's output as JSON. What it raised in its process is raised again here."""
    if "wait" in answer:
        raise Wait(*answer["wait"])
    if "raised" in answer:
        raise _CODED[answer["raised"]](answer["code"], answer["message"])
    return str(answer["output"]).encode()
