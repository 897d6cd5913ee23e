"""Commands with which an approver settles what the ledger of calls cannot."""

import json
from typing import Annotated

from typer import Argument, Option

from phaseboard.cli.approvals import Note
from phaseboard.cli.cases import Id
from phaseboard.cli.commands import default_workflow
from phaseboard.cli.context import connect
from phaseboard.cli.options import AsJson, Data, Workflow
from phaseboard.cli.output import say, say_json, say_table
from phaseboard.contracts.errors import Conflict, Invalid


def resolve(
    id: Id,
    happened: Annotated[
        bool, Option("--happened/--did-not-happen", help="Whether the call took effect.")
    ],
    output: Annotated[
        str | None,
        Option(metavar="JSON", help="What the tool would have returned. Anything else is text."),
    ] = None,
    key: Annotated[str | None, Option(help="The call's key, if several are unknown.")] = None,
    note: Note = None,
    workflow: Workflow = None,
    data: Data = None,
) -> None:
    """`phaseboard show` names the call. One that did not happen may be made again."""
    given, hint = output, ""
    try:
        given = json.loads(output, parse_float=str) if output else output
    except ValueError:
        hint = " (--output is not JSON, and was read as text)"
    with connect(data) as client:
        workflow = workflow or default_workflow(data)
        try:
            client.resolve(
                id, happened=happened, output=given, key=key, note=note, workflow=workflow
            )
        except Invalid as error:  # The command did run: what it said was refused.
            raise Conflict(error.code, error.message + hint) from None
    say(f"The call of {id} {'happened' if happened else 'did not happen'}.")


def end(id: Id, note: Note = None, workflow: Workflow = None, data: Data = None) -> None:
    """Nothing is undone: what its calls did stays done."""
    with connect(data) as client:
        client.end(id, note=note, workflow=workflow or default_workflow(data))
    say(f"Ending {id} as it is.")


def discrepancies(as_json: AsJson = False, data: Data = None) -> None:
    with connect(data) as client:
        found = client.discrepancies()
    if as_json:
        say_json({"discrepancies": found})
    elif found:
        rows = ([each["id"], each["found_at"], each["key"], each["message"]] for each in found)
        say_table(["ID", "FOUND", "CALL", "MESSAGE"], rows)
    else:
        say("There are no discrepancies.")


def dismiss(
    id: Annotated[str, Argument(metavar="ID", help="The discrepancy's id.")],
    note: Note = None,
    data: Data = None,
) -> None:
    with connect(data) as client:
        client.dismiss_discrepancy(id, note=note)
    say(f"Dismissed {id}.")
