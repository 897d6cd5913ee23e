"""Commands that write contracts as JSON Schema."""

import sys
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from phaseboard.cli.commands import default_workflow
from phaseboard.cli.context import connect, own_app
from phaseboard.cli.options import Apps, Data, Workflow
from phaseboard.cli.output import say
from phaseboard.contracts.documents import parse_json
from phaseboard.contracts.drafting import draft
from phaseboard.contracts.errors import Conflict, Invalid


def export(
    folder: Annotated[Path, Argument(metavar="DIR")],
    apps: Apps = None,
    force: Annotated[bool, Option("--force", help="Replace files that differ.")] = False,
) -> None:
    """A file for each tool and workflow: of the built-in App or, with --app, of your App."""
    app = own_app(apps)
    files = {folder / contract.file_name: contract for contract in app.export_contracts()}
    for path, contract in files.items():
        if not force and path.exists() and path.read_bytes() != contract.text().encode():
            raise Conflict(
                "contract_changed",
                f"{path} differs from the code, so nothing was written. "
                f"Give the {contract.header.kind} a higher version, or pass --force.",
            )
    folder.mkdir(parents=True, exist_ok=True)
    for path, contract in files.items():
        path.write_bytes(contract.text().encode())
        say(str(path))
        if rules := contract.header.python_rules:
            say(f"  These are Python, and only their names travel: {', '.join(rules)}.")


def draft_contract(
    tool: Annotated[str, Argument(metavar="TOOL")],
    calls: Annotated[
        Path | None,
        Option(metavar="FILE", help='Not the server, but JSON lines of {"arguments", "output"}.'),
    ] = None,
    workflow: Workflow = None,
    cases: Annotated[int, Option(min=1, help="How many of the newest cases to read.")] = 200,
    version: Annotated[int, Option(min=1, help="The tool's version.")] = 1,
    data: Data = None,
) -> None:
    """Prints JSON Schema, which no App enforces until a person has reviewed it."""
    if calls:
        events = list(_read_calls(calls))
    else:
        with connect(data) as client:
            workflow = workflow or default_workflow(data)
            events = [
                event
                for case in islice(client.cases(workflow), cases)
                for event in client.events(case["id"], workflow=workflow)
            ]
    contract = draft(tool, [e for e in events if _is_call(e, tool)], version)
    sys.stdout.buffer.write(contract.text().encode())  # JSON is UTF-8 under any locale


def _read_calls(path: Path) -> Iterator[dict[str, Any]]:
    with path.open("rb") as lines:
        for number, line in enumerate(lines, 1):
            if not line.strip():
                continue
            try:
                event = parse_json(line)
                if not isinstance(event, dict):
                    raise ValueError("it is not an object")
                if _is_call(event, event.get("tool")) and {"arguments", "output"} - event.keys():
                    raise ValueError('a call has "arguments" and "output"')
            except (ValueError, RecursionError) as error:
                cause = f"{getattr(error, 'msg', error)}. Each line must be one JSON object."
                raise Invalid("invalid_file", f"{path}, line {number}: {cause}") from None
            yield event


def _is_call(event: dict[str, Any], tool: str | None) -> bool:
    return bool(event.get("type", "tool_call") == "tool_call" and event.get("tool", tool) == tool)
