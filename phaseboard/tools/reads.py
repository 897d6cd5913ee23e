"""Calls of tools that have no effects, and so no rows in the ledger."""

from typing import Any

from msgspec.structs import replace

from phaseboard.tools import gates, isolated, judging
from phaseboard.tools.call import Call
from phaseboard.tools.tool import Tool
from phaseboard.tools.tries import Tries, call_event


async def read(tries: Tries, tool: Tool[Any, Any], call: Call) -> Any:
    passed: list[str] = []
    if tool.has_facts:
        await gates.check_facts(tool, call, passed)
    return (await _read(tries, tool, call, tool.arguments.dump(call.args), passed))[0]


async def keyed_read(tries: Tries, tool: Tool[Any, Any], call: Call, key: str) -> Any:
    """A read that a person may have to approve, or that a job runs."""
    journal, passed = tries.journal, list[str]()
    record = journal.get(key)
    if record.state in ("new", "asked"):
        call, record = await judging.pass_gates(journal, tool, call, key, record, passed)
        record = replace(record, state="begun", tries=record.tries + 1)
    elif record.state == "done" and tool.isolated:
        return tool.outputs.load(record.output)
    else:
        call.args = tool.arguments.load(record.arguments)
        await gates.check_facts(tool, call, passed)
    journal.put(key, record)
    answer = None
    if tool.isolated and tries.toolbox.isolating:
        answer = isolated.wait_for_job(tool, call.case, key, record, passed)
        journal.put(key, replace(record, state="new"))  # if it failed, the next is a new job
    output, text = await _read(tries, tool, call, record.arguments, passed, answer)
    journal.put(key, replace(record, state="done", output=text if tool.isolated else ""))
    return output


async def _read(
    tries: Tries,
    tool: Tool[Any, Any],
    call: Call,
    arguments: str,
    passed: list[str],
    job: Any = None,
) -> tuple[Any, str]:
    toolbox = tries.toolbox
    cached = toolbox.recall(tool, arguments) if tool.deterministic and not job else None
    if job or cached:
        output = tool.outputs.load(cached) if cached else await isolated.output_of(tool, job)
    else:
        output = gates.check_output(tool, call, await tries.read(tool, call, arguments))
    event = call_event(tool, arguments, text := cached or tool.outputs.dump(output), passed)
    if cached:
        event["cached"] = True
    elif tool.deterministic:
        toolbox.keep(tool, arguments, text)
    call.case.events.append(event)
    return output, text
