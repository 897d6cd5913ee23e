"""How a call of an isolated tool goes to `phaseboard jobs`, and how its outcome comes back.

The request is an event in the audit log, and the outcome is a signal named after the job.
"""

import hashlib
from typing import Any

from phaseboard.blackboard.calls import Record
from phaseboard.contracts.errors import Error, Outage, Refused
from phaseboard.contracts.interrupts import Park, Undo, Wait
from phaseboard.contracts.rules import Violation, describe, printable
from phaseboard.phases.case import Case
from phaseboard.tools.tool import Tool

# A request is repeated, in case a `jobs` process that did not know the tool passed over it.
ASK_AGAIN_SECONDS = 600

_CODED: dict[str, type[Error | Park | Undo]] = {
    kind.__name__: kind for kind in (Violation, Refused, Outage, Park, Undo, Error)
}


def signal(job_id: str) -> str:
    return f"job:{job_id}"


def job_id(key: str, record: Record) -> str:
    """The same for a repeated request, so that SQL takes it only once."""
    return "tool-" + hashlib.sha256(f"{key}#{record.tries}".encode()).hexdigest()[:32]


def wait_for_job(
    tool: Tool[Any, Any], case: Case, key: str, record: Record, passed: list[str]
) -> Any:
    """The job's answer. Until there is one, the case waits."""
    job = job_id(key, record)
    if answer := case.signal(signal(job)):
        return answer
    case.events.append(
        {
            "type": "job_requested",
            "job": job,
            "tool": tool.name,
            "key": key,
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
            said = {"raised": name, "code": error.code, "message": printable(error.message)}
            return said | {"sent": error.sent} if isinstance(error, Outage) else said
    return failure(Error("job_failed", describe(error)))


async def output_of(tool: Tool[Any, Any], answer: dict[str, Any]) -> Any:
    """What the tool gave in its process. What it raised there is raised again here."""
    if "wait" in answer:
        raise Wait(*answer["wait"])
    if "raised" not in answer:
        return tool.outputs.load(answer["output"])
    kind, code, message = answer["raised"], answer["code"], answer["message"]
    if kind == "Violation":
        raise Violation(code, message, contract=tool.name, rule="job")
    if kind == "Outage":
        raise Outage(code, message, sent=answer.get("sent", True))
    raise _CODED[kind](code, message)
