"""Commands for the decisions that wait for a person."""

import json
from typing import Annotated, Any, Literal

from typer import Argument, BadParameter, Option

from phaseboard.cli.context import connect
from phaseboard.cli.options import AsJson, Data
from phaseboard.cli.output import say, say_json, say_table
from phaseboard.contracts.errors import Conflict, Invalid, NotFound

Id = Annotated[str, Argument(metavar="ID", help="The case's id, or the approval's.")]
Note = Annotated[str | None, Option(help="Why, for the audit log.")]


def approvals(as_json: AsJson = False, data: Data = None) -> None:
    with connect(data) as client:
        waiting = client.approvals()
    if as_json:
        say_json({"approvals": waiting})
    elif waiting:
        say_table(
            ["CASE", "APPROVAL", "TOOL", "REASON", "ARGUMENTS"],
            ([a["case_id"], a["id"], a["tool"], a["reason"], a["arguments"]] for a in waiting),
        )
    else:
        say("Nothing waits for approval.")


def approve(
    id: Id,
    note: Note = None,
    arguments: Annotated[
        str | None,
        Option(metavar="JSON", help="Arguments to change before approving."),
    ] = None,
    data: Data = None,
) -> None:
    """Edited arguments pass through the contract and every gate again."""
    try:
        edited = None if arguments is None else dict(json.loads(arguments, parse_float=str))
    except (ValueError, TypeError):
        raise BadParameter('--arguments takes a JSON object, such as {"quantity": 5}.') from None
    say(f"Approved {_decide(id, 'approve', note, edited, data)}.")


def reject(id: Id, note: Note = None, data: Data = None) -> None:
    """The case takes its undo route."""
    say(f"Rejected {_decide(id, 'reject', note, None, data)}.")


def _decide(
    id: str,
    decision: Literal["approve", "reject"],
    note: str | None,
    arguments: dict[str, Any] | None,
    data: Data,
) -> str:
    with connect(data) as client:
        found = [each for each in client.approvals() if id in (each["case_id"], each["id"])]
        if not found:
            raise NotFound("no_approval", f"{id} waits for no approval. Is it already decided?")
        if len(found) > 1:
            choices = ", ".join(f"{each['id']} ({each['tool']})" for each in found)
            raise Invalid("several_approvals", f"{id} waits for several. Name one of: {choices}.")
        [approval] = found
        try:
            client.decide(approval["id"], decision, note=note, arguments=arguments)
        except Invalid as error:  # The command did run: its edit was refused.
            raise Conflict(error.code, error.message) from None
    return f"{approval['tool']} for {approval['case_id']}"
