"""Commands that show and steer the cases of any workflow."""

from itertools import islice
from typing import Annotated

from typer import Argument, Option

from phaseboard.cli.case_output import case_facts, say_case, say_history
from phaseboard.cli.commands import default_workflow
from phaseboard.cli.context import connect
from phaseboard.cli.options import AsJson, Data, RepeatCalls, Workflow
from phaseboard.cli.output import say, say_json, say_table, warn

Id = Annotated[str, Argument(metavar="ID", help="The case's id.")]

PAGE = 200


def list_cases(
    phase: Annotated[str | None, Option(help="Only those in this phase.")] = None,
    status: Annotated[str | None, Option(help="ready, working, waiting, parked or done.")] = None,
    search: Annotated[str | None, Option(help="Only ids that start with this.")] = None,
    limit: Annotated[int, Option(min=0, help="At most this many. 0 lists all.")] = 50,
    workflow: Workflow = None,
    as_json: AsJson = False,
    data: Data = None,
) -> None:
    page = min(limit + 1, PAGE) if limit else PAGE
    with connect(data) as client:
        workflow = workflow or default_workflow(data)
        found = client.cases(workflow, phase=phase, status=status, q=search, limit=page)
        cases = list(islice(found, limit or None))
        more = next(found, None) is not None
    if as_json:
        say_json({"cases": cases})
    elif cases:
        rows = ([case["id"], *case_facts(case).values()] for case in cases)
        say_table(["ID", "PHASE", "STATUS", "REASON"], rows)
    else:
        say("No cases found.")
    if more:
        warn(f"These are the newest {limit}. --limit 0 lists all.")


def show(id: Id, workflow: Workflow = None, as_json: AsJson = False, data: Data = None) -> None:
    with connect(data) as client:
        workflow = workflow or default_workflow(data)
        case, events = client.case(workflow, id), client.events(id, workflow=workflow)
    if as_json:
        say_json({**case, "events": events})
    else:
        say_case(case)
        say_history(events)


def cancel(id: Id, workflow: Workflow = None, data: Data = None) -> None:
    """It takes its undo route."""
    with connect(data) as client:
        client.cancel(id, workflow=workflow or default_workflow(data))
    say(f"Cancelling {id}.")


def retry(
    id: Id, repeat_calls: RepeatCalls = False, workflow: Workflow = None, data: Data = None
) -> None:
    """It keeps its id and its history. To retry an unknown outcome says that it did not happen."""
    with connect(data) as client:
        client.retry(id, workflow=workflow or default_workflow(data), repeat_calls=repeat_calls)
    say(f"Retrying {id}.")
