"""People's decisions on the calls that wait for them."""

from dataclasses import dataclass
from typing import Any

import msgspec

from phaseboard.blackboard import approvals
from phaseboard.contracts.errors import Forbidden, Invalid, Refused
from phaseboard.contracts.rules import Violation
from phaseboard.engine.engine import Engine, timestamp
from phaseboard.storage.rows import Row
from phaseboard.tools.executor import Tools, refusal_event
from phaseboard.tools.journal import Journal

LIST_LIMIT = 1000


@dataclass(frozen=True)
class Decider:
    name: str
    may_approve_own: bool = False


async def open_approvals(
    engine: Engine, key: str | None = None, limit: int = LIST_LIMIT, skip: int = 0
) -> list[dict[str, Any]]:
    """Oldest first, for every case or for the one with that key."""
    await engine.catch_up()
    return list(map(_view, await engine.database.read(approvals.list_open, key, limit, skip)))


async def decide(
    engine: Engine,
    approval_id: str,
    decision: approvals.Decision,
    decider: Decider,
    note: str | None = None,
    edit: dict[str, Any] | None = None,
) -> dict[str, Any]:
    """An `edit` changes some arguments. If it is refused, the request stays open."""
    await engine.catch_up()
    request = await engine.database.read(approvals.get_open, approval_id, engine.board.now_ms())
    own = request["submitted_by"] == decider.name
    if decision == "approve" and own and not decider.may_approve_own:
        raise Forbidden("own_case", "Whoever submitted a case cannot approve it.")
    if edit and decision != "approve":
        raise Invalid("invalid_request", "Arguments can only be edited when approving.")
    arguments = await _vetted(engine, request, edit, decider.name) if edit else None
    await engine.board.write(approvals.decide, approval_id, decision, decider.name, note, arguments)
    return _view(request) | {"decision": decision, "decided_by": decider.name}


async def _vetted(engine: Engine, request: Row, edit: dict[str, Any], actor: str) -> object:
    workflow, _, case_id = request["key"].partition("/")
    case, name = await engine.case(workflow, case_id), request["tool"]
    asked = msgspec.json.decode(request["arguments"])
    try:
        if unknown := edit.keys() - asked.keys():
            message = f"{name} has no argument {min(unknown)!r}."
            raise Violation("input_contract", message, contract=name, rule="type", subject=edit)
        call = await Tools(case, engine.toolbox, Journal(case, _never)).vet(name, asked | edit)
        if call.key != request["call_key"]:
            message = "The edit changes what identifies the call, so it would be another call."
            raise Violation("key_changed", message, contract=name, rule="key", subject=edit)
    except Refused as refusal:
        event = refusal_event(name, asked | edit, refusal)
        await engine.board.write(lambda _, outbox: outbox.note(case.key, actor, event))
        raise Invalid(refusal.code, f"The edit was refused: {refusal.message}") from None
    return call.args.model_dump(mode="json", by_alias=True, round_trip=True)


async def _never() -> None:
    raise AssertionError("vetting a call writes nothing")


def _view(request: Row) -> dict[str, Any]:
    workflow, _, case_id = request["key"].partition("/")
    return {
        "id": request["id"],
        "workflow": workflow,
        "case_id": case_id,
        "tool": request["tool"],
        "arguments": msgspec.json.decode(request["arguments"]),
        "reason": request["reason"],
        "submitted_by": request["submitted_by"],
        "asked_at": timestamp(request["asked_ms"]),
        "expires_at": timestamp(request["expires_ms"]),
    }
