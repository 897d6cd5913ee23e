"""Puts a call through its gates, as the agent made it or as a person approved it."""

from typing import Any

from msgspec.structs import replace

from phaseboard.blackboard.calls import Record
from phaseboard.blackboard.records import as_text
from phaseboard.contracts.rules import Violation
from phaseboard.contracts.sealing import MASK, masked
from phaseboard.tools import approval, gates
from phaseboard.tools.call import Call
from phaseboard.tools.journal import NEW, Journal
from phaseboard.tools.refusals import refusal_event
from phaseboard.tools.tool import Tool


async def pass_gates(
    journal: Journal, tool: Tool[Any, Any], call: Call, key: str, record: Record, passed: list[str]
) -> tuple[Call, Record]:
    """The call as it is to run, with its record. Raises Wait if a person must decide."""
    arguments = tool.arguments.dump(call.args)
    fresh = Record(tool=tool.name, arguments=arguments)
    if record is not NEW:
        fresh = replace(fresh, tries=record.tries, began_ms=record.began_ms)
        if (fixed := _approved_arguments(journal, tool, call, record)) and can_run(tool, fixed):
            approved = Call(tool.arguments.load(fixed), call.case, key, call.resources)
            try:
                await gates.check_facts(tool, approved, passed)
            except Violation as violation:
                # The facts changed while it waited, so the agent's new call starts afresh.
                lapse = refusal_event(tool.name, approved.args, violation)
                lapse["type"], lapse["id"] = "approval_lapsed", record.approval
                journal.put(key, fresh, lapse)
                passed.clear()
            else:
                passed.append("approved")
                fixed = tool.arguments.dump(approved.args)
                given = replace(fresh, arguments=fixed, proposed=arguments, approved=True)
                journal.put(key, given := replace(given, approval=record.approval))
                return approved, given
    if tool.has_facts:
        await gates.check_facts(tool, call, passed)
    if tool.authority_gates:
        if reason := await gates.reason_to_ask(tool, call):
            raise approval.ask(journal, key, fresh, reason, tool.approval_expires)
        passed.append("authority")
    return call, fresh


def _approved_arguments(
    journal: Journal, tool: Tool[Any, Any], call: Call, record: Record
) -> str | None:
    if record.state == "asked" and (said := approval.granted(journal, record)):
        return as_text(said["arguments"]) if said["arguments"] else record.arguments
    return record.arguments if record.approved and is_same(tool, call, record) else None


def is_same(tool: Tool[Any, Any], call: Call, record: Record) -> bool:
    """Through the present model, which may have gained a field since the call was stored."""
    given, stored = tool.arguments.dump(call.args), (record.arguments, record.proposed)
    return (
        given in stored
        or masked(given) in stored
        or any(tool.arguments.dump(tool.arguments.load(text)) == given for text in stored if text)
    )


def require_same(tool: Tool[Any, Any], call: Call, record: Record) -> None:
    if record.arguments and not is_same(tool, call, record):
        raise Violation(
            "key_reused",
            f"{tool.name} has already run in this phase, with other arguments. "
            "Only the arguments in its `key` tell several calls apart.",
            contract=tool.name,
            rule="key",
            subject=call.args,
            expected=dict(tool.arguments.load(record.arguments)),
        )


def can_run(tool: Tool[Any, Any], arguments: str) -> bool:
    """False if stored arguments are not whole: format 1 kept none, or asterisks for a secret."""
    return bool(arguments) and not (tool.arguments.has_secrets and f'"{MASK}"' in arguments)
