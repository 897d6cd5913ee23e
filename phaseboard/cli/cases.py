"""Commands that show and steer orders, or the cases of any workflow."""

from collections.abc import Mapping
from itertools import islice
from typing import Annotated, Any

from typer import Argument, Option

from phaseboard.cli.context import connect
from phaseboard.cli.options import AsJson, Data, Workflow
from phaseboard.cli.output import say, say_json, say_table, warn

Id = Annotated[str, Argument(metavar="ID", help="The order's id.")]
Case = Mapping[str, Any]

PAGE = 200
PARTS = {
    "lines": ("sku", "name", "quantity", "amount"),
    "shipments": ("id", "at", "carrier", "tracking"),
    "credits": ("id", "kind", "amount", "state"),
}
PAYMENT = "{method}, {charged} charged, {refunded} refunded"


def list_cases(
    phase: Annotated[str | None, Option(help="Only those in this phase.")] = None,
    status: Annotated[str | None, Option(help="ready, working, waiting, parked or done.")] = None,
    customer: Annotated[str | None, Option(help="Only this customer's.")] = None,
    sku: Annotated[str | None, Option(help="Only those with this SKU.")] = None,
    search: Annotated[str | None, Option(help="Only ids that start with this.")] = None,
    limit: Annotated[int, Option(min=0, help="At most this many. 0 lists all.")] = 50,
    workflow: Workflow = None,
    as_json: AsJson = False,
    data: Data = None,
) -> None:
    filters: dict[str, Any] = {"phase": phase, "status": status, "customer": customer, "sku": sku}
    filters |= {"q": search, "limit": min(limit + 1, PAGE) if limit else PAGE}
    with connect(data) as client:
        found = client.cases(workflow, **filters) if workflow else client.orders(**filters)
        cases: list[Case] = list(islice(found, limit or None))
        more = next(found, None) is not None
    if as_json:
        say_json({"cases" if workflow else "orders": cases})
    elif cases:
        say_table(
            ["ID", "PHASE", "STATUS", "TOTAL", "REASON"],
            ([c["id"], c["current_phase"], _status(c), _total(c), _reason(c)] for c in cases),
        )
    else:
        say(f"No {'cases' if workflow else 'orders'} found.")
    if more:
        warn(f"These are the newest {limit}. --limit 0 lists all.")


def show(id: Id, workflow: Workflow = None, as_json: AsJson = False, data: Data = None) -> None:
    with connect(data) as client:
        case: Case = client.case(workflow, id) if workflow else client.order_detail(id)
        events = client.events(id, workflow=workflow)
    if as_json:
        say_json({**case, "events": events})
        return
    facts = {
        "Case" if workflow else "Order": case["id"],
        "Phase": case["current_phase"],
        "Status": _status(case),
        "Reason": _reason(case),
        "Total": _total(case),
        "Payment": "payment" in case and PAYMENT.format_map(case["payment"]),
        "Dispatch": case.get("dispatch_date"),
        "Ship to": ", ".join((case.get("ship_to") or {}).values()),
        "On hold": " ".join(hold["message"] for hold in case.get("holds", ())),
        "Replaces": case.get("replaces"),
        "Replaced by": case.get("replaced_by"),
        "Tools": ", ".join(case["approved_tools"]),
    }
    say_table(None, ((name, value) for name, value in facts.items() if value))
    for part, columns in PARTS.items():
        if case.get(part):
            say()
            header = [part.upper(), *(name.upper() for name in columns[1:])]
            say_table(header, ([each[name] for name in columns] for each in case[part]))
    if workflow and case["results"]:
        say()
        say_table(["PHASE", "RESULT"], case["results"].items())
    say()
    say_table(["AT", "ACTOR", "EVENT"], ([e["at"], e["actor"], _happening(e)] for e in events))


def cancel(id: Id, workflow: Workflow = None, data: Data = None) -> None:
    """Its stock is freed, and its payment voided or refunded."""
    with connect(data) as client:
        client.cancel(id, workflow=workflow)
    say(f"Cancelling {id}.")


def retry(id: Id, workflow: Workflow = None, data: Data = None) -> None:
    """It keeps its id and its history."""
    with connect(data) as client:
        client.retry(id, workflow=workflow)
    say(f"Retrying {id}.")


def _status(case: Case) -> str:
    return f"waiting on {case['waiting_on']}" if case["status"] == "waiting" else case["status"]


def _total(case: Case) -> str:
    return f"{case['total']} {case['currency']}" if case.get("total") else ""


def _reason(case: Case) -> str:
    return "{code}: {message}".format_map(case["reason"]) if case.get("reason") else ""


def _happening(event: Case) -> str:
    if event["type"] == "transition":
        words = [f"{event['from']} -> {event['to']}"]
    else:
        named = ("type", "tool", "decision", "on")
        words = [str(event[key]) for key in named if event.get(key)]
    if reason := event.get("reason") or event.get("message") or event.get("note"):
        words.append(f"({reason.get('message') if isinstance(reason, dict) else reason})")
    return " ".join(words)
