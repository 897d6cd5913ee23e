"""People's decisions on the calls that wait for them."""

from typing import Any

import msgspec

from phaseboard.blackboard import approvals
from phaseboard.blackboard.approvals import Request
from phaseboard.blackboard.records import CaseKey, as_text, timestamp
from phaseboard.client.answers import Approval, DecidedApproval
from phaseboard.contracts.errors import Forbidden, Invalid, Outage, Refused
from phaseboard.contracts.events import Choice, Decision
from phaseboard.contracts.rules import Violation, describe, leaves
from phaseboard.contracts.sealing import MASK, masked, unsealed
from phaseboard.engine.access import ADMINISTER, APPROVE, READ, Caller, operation
from phaseboard.engine.engine import Engine
from phaseboard.storage.paging import Page
from phaseboard.tools.executor import Tools
from phaseboard.tools.journal import Journal
from phaseboard.tools.refusals import refusal_event
from phaseboard.tools.tool import Tool

LIST_LIMIT = 1000


@operation(READ)
async def list_approvals(
    engine: Engine, caller: Caller, key: str | None = None, limit: int = LIST_LIMIT, skip: int = 0
) -> Page[Approval]:
    """The open ones, oldest first, for every case or for the one with that key."""
    await engine.catch_up()
    page = await engine.read(approvals.list_open, key, limit, skip)
    return Page(list(map(_answer, page.items)), page.next)


@operation(APPROVE)
async def decide(
    engine: Engine,
    caller: Caller,
    approval_id: str,
    choice: Choice,
    note: str | None = None,
    edit: dict[str, Any] | None = None,
) -> DecidedApproval:
    """An `edit` changes some arguments as they are shown. A refused one leaves the request open."""
    await engine.catch_up()
    request = await engine.read(approvals.get_open, approval_id, engine.now_ms())
    own = request.submitted_by == caller.name
    if choice == "approve" and own and not ADMINISTER.allows(caller):
        raise Forbidden("own_case", "Whoever submitted a case cannot approve it.")
    if edit and choice != "approve":
        raise Invalid("invalid_request", "Arguments can only be edited when approving.")
    arguments = await _vetted(engine, request, edit, caller.name) if edit else None
    said = Decision(decision=choice, by=caller.name, note=note, arguments=arguments)
    await engine.write(approvals.decide, approval_id, said)
    return {**_answer(request), "decision": choice, "decided_by": caller.name}


async def _vetted(engine: Engine, request: Request, edit: dict[str, Any], actor: str) -> object:
    workflow, case_id = CaseKey.parse(request.key)
    case, name = await engine.case(workflow, case_id), request.tool
    if (tool := engine.toolbox.tools.get(name)) is None:
        raise Outage("unknown_tool", f"This process has no tool {name!r}. Try again.")
    asked = msgspec.json.decode(masked(request.arguments))
    try:
        if unknown := edit.keys() - asked.keys():
            message = f"{name} has no argument {min(unknown)!r}."
            raise Violation("input_contract", message, contract=name, rule="type")
        args = _edited(tool, request.arguments, edit)
        call = await Tools(case, engine.toolbox, Journal(case, _never)).vet(name, args)
        if call.key != request.call_key:
            message = "The edit changes what identifies the call, so it would be another call."
            raise Violation("key_changed", message, contract=name, rule="key", subject=args)
    except Refused as refusal:
        event = refusal_event(name, tool.arguments.shown(asked | edit), refusal)
        await engine.board.write(lambda _, outbox: outbox.note(case.key, actor, event))
        raise Invalid(refusal.code, f"The edit was refused: {refusal.message}") from None
    return msgspec.json.decode(tool.arguments.dump(call.args))


def _edited(tool: Tool[Any, Any], stored: str, edit: dict[str, Any]) -> object:
    """An edit is in the form that the approver sees, so no validator may change it."""
    try:
        shown, whole = map(msgspec.json.decode, (masked(stored), unsealed(stored)))
        typed = msgspec.json.decode(masked(as_text(edit)))
        return tool.arguments.restate(as_text(_with_secrets(shown | typed, shown, whole)))
    except Exception as error:
        message = f"The arguments of {tool.name} are wrong: {describe(error)}"
        message = tool.arguments.hide(message, edit)
        raise Violation("input_contract", message, contract=tool.name, rule="type") from None


def _with_secrets(typed: Any, shown: Any, whole: Any) -> Any:
    """Asterisks that were left alone stand for the secret that they hid."""
    if shown == whole or typed == shown:
        return whole if typed == shown else typed
    if isinstance(typed, dict) and isinstance(shown, dict):
        return {k: _with_secrets(each, shown.get(k), whole.get(k)) for k, each in typed.items()}
    if isinstance(typed, list) and isinstance(shown, list) and len(typed) == len(shown):
        changed = [number for number, each in enumerate(typed) if each != shown[number]]
        if len(changed) == 1:  # more may have changed places, and would swap their secrets
            return list(map(_with_secrets, typed, shown, whole))
    if MASK in leaves(typed):
        raise ValueError("It is unclear which secrets the asterisks stand for. Type them in.")
    return typed


async def _never() -> None:
    raise AssertionError("vetting a call writes nothing")


def _answer(request: Request) -> Approval:
    workflow, case_id = CaseKey.parse(request.key)
    return {
        "id": request.id,
        "workflow": workflow,
        "case_id": case_id,
        "tool": request.tool,
        "arguments": msgspec.json.decode(masked(request.arguments)),
        "reason": request.reason,
        "submitted_by": request.submitted_by,
        "asked_at": timestamp(request.asked_ms),
        "expires_at": timestamp(request.expires_ms),
    }
