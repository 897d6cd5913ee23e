"""Commands that show, steer and correct orders. With --workflow, the first four serve any case."""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from itertools import islice
from typing import Annotated, Any

from typer import Argument, Exit, Option

from phaseboard import Conflict, NotFound
from phaseboard.client import Invoice, OrderDetail, OrderMoney, Progress
from phaseboard.ext.commands import (
    AsJson,
    Data,
    RepeatCalls,
    case_facts,
    connect,
    counted,
    say,
    say_calls,
    say_case,
    say_history,
    say_json,
    say_table,
    warn,
)
from phaseboard.shop.options import Id, Limit, Text, describe_address

Workflow = Annotated[
    str | None, Option(metavar="NAME", help="Act on cases of this workflow instead of orders.")
]

PAGE = 200
SUMS = ("subtotal", "discount", "shipping", "other_charges", "tax")
PAYMENT = "{method}, {charged} charged, {refunded} refunded"


def list_orders(
    phase: Annotated[str | None, Option(help="Only those in this phase.")] = None,
    status: Annotated[str | None, Option(help="ready, working, waiting, parked or done.")] = None,
    customer: Annotated[str | None, Option(help="Only this customer's.")] = None,
    sku: Annotated[str | None, Option(help="Only those with this SKU.")] = None,
    search: Annotated[str | None, Option(help="Only ids that start with this.")] = None,
    limit: Limit = 50,
    workflow: Workflow = None,
    as_json: AsJson = False,
    data: Data = None,
) -> None:
    filters: dict[str, Any] = {"phase": phase, "status": status, "customer": customer, "sku": sku}
    filters |= {"q": search, "limit": min(limit + 1, PAGE) if limit else PAGE}
    noun = "cases" if workflow else "orders"
    with connect(data) as client:
        found = client.cases(workflow, **filters) if workflow else client.orders(**filters)
        cases: list[Progress] = list(islice(found, limit or None))
        more = next(found, None) is not None
    if as_json:
        say_json({noun: cases})
    elif cases:
        say_table(["ID", "PHASE", "STATUS", "TOTAL", "REASON"], map(_row, cases))
    else:
        say(f"No {noun} found.")
    if more:
        warn(f"These are the newest {limit}. --limit 0 lists all.")


def show(id: Id, workflow: Workflow = None, as_json: AsJson = False, data: Data = None) -> None:
    with connect(data) as client:
        order = None if workflow else client.order_detail(id)
        case = order or client.case(str(workflow), id)
        events = client.events(id, workflow=workflow)
    if as_json:
        say_json({**case, "events": events})
    else:
        _say_order(order) if order else say_case(case)
        say_history(events)


def cancel(id: Id, workflow: Workflow = None, data: Data = None) -> None:
    """Its stock is freed, and its payment voided or refunded."""
    with connect(data) as client:
        order = None if workflow else client.order_detail(id)
        client.cancel(id, workflow=workflow)
    say(f"Cancelling {id}.")
    money = order["money"] if order and order["status"] != "done" else None
    if money and (left := Decimal(money["gift_card"]) - Decimal(money["gift_card_back"])):
        say(f"{left} belongs on the customer's gift card. Put it back there.")


def retry(
    id: Id, repeat_calls: RepeatCalls = False, workflow: Workflow = None, data: Data = None
) -> None:
    """It keeps its id and its history. To retry an unknown outcome says that it did not happen."""
    with connect(data) as client:
        client.retry(id, workflow=workflow, repeat_calls=repeat_calls)
    say(f"Retrying {id}.")


def address(
    id: Id,
    name: Text = None,
    company: Text = None,
    line1: Text = None,
    line2: Text = None,
    city: Text = None,
    region: Text = None,
    postal_code: Text = None,
    country: Text = None,
    phone: Text = None,
    data: Data = None,
) -> None:
    """Parts that you leave out stay as they are. An empty one, like --line2 "", is removed."""
    parts = {k: v for k, v in locals().items() if k not in ("id", "data") and v is not None}
    with connect(data) as client:
        now = client.order_detail(id)["ship_to"] or {}
        if parts:
            now = client.correct_address(id, now | parts)
    say(f"{id} ships to: {describe_address(now) or 'no address'}")


def paid(id: Id, data: Data = None) -> None:
    with connect(data) as client:
        client.mark_paid(id)
    say(f"{id} is marked as paid.")


def dismiss(
    ids: Annotated[list[str], Argument(metavar="ID...", help="The orders' ids.")], data: Data = None
) -> None:
    """Each ends as cancelled, and no retry takes it."""
    refused = False
    with connect(data) as client:
        for id in ids:
            try:
                client.dismiss_order(id)
                say(f"Dismissed {id}.")
            except (Conflict, NotFound) as error:
                warn(error.message)
                refused = True
    raise Exit(1 if refused else 0)


def retry_all(
    reason: Annotated[str, Argument(metavar="REASON", help="A code, such as out_of_stock.")],
    data: Data = None,
) -> None:
    with connect(data) as client:
        say(f"Retrying {counted(len(client.retry_all(reason)), 'order')}.")


def _row(case: Progress) -> list[str]:
    facts = case_facts(case)
    return [case["id"], facts["Phase"], facts["Status"], _total(case), facts["Reason"]]


def _total(case: Mapping[str, object]) -> str:
    return f"{case['total']} {case['currency']}" if case.get("total") else ""


def _say_order(order: OrderDetail) -> None:
    revising = any(hold["code"] == "revising" for hold in order["holds"])
    facts = {
        "Order": order["id"],
        **case_facts(order),
        "Total": _total(order),
        "Made of": order["money"] and _sums(order["money"]),
        "Payment": order["payment"] and PAYMENT.format_map(order["payment"]),
        "Gift card": order["money"] and _gift_card(order["money"]),
        "Dispute": _dispute(order),
        "Invoice": order["invoice"] and _invoice(order["invoice"]),
        "Reference": order["reference"],
        "Shipping": order["shipping_method"],
        "Note": order["note"] and order["note"].replace("\n", " / "),
        "Dispatch": order["dispatch_date"],
        "Ship to": describe_address(order["ship_to"]),
        "On hold": " ".join(hold["message"] for hold in order["holds"]),
        "Replaces": order["replaces"],
        "Replaced by": None if revising else order["replaced_by"],
        "Tools": ", ".join(order["approved_tools"]),
    }
    say_table(None, ((name, value) for name, value in facts.items() if value))
    say_calls(order)
    _say_rows("lines", order["lines"], "sku", "name", "quantity", "amount")
    _say_rows("charges", order["charges"], "kind", "name", "amount", "tax")
    _say_rows("shipments", order["shipments"], "id", "at", "carrier", "tracking")
    _say_rows("credits", order["credits"], "id", "kind", "amount", "state")


def _sums(money: OrderMoney) -> str | None:
    sums: Mapping[str, Any] = money
    names = [name for name in SUMS if float(sums[name])]
    said = ", ".join(f"{name.replace('_', ' ')} {sums[name]}" for name in names)
    said += " included" if money["taxes_included"] and "tax" in names else ""
    return said if len(names) > 1 else None


def _gift_card(money: OrderMoney) -> str | None:
    paid, back = money["gift_card"], money["gift_card_back"]
    if float(back):
        return f"{paid} paid, {back} for you to put back"
    return f"{paid} paid" if float(paid) else None


def _dispute(order: OrderDetail) -> str | None:
    dispute = order["payment"] and order["payment"].get("dispute")
    if dispute and float(dispute["amount"]):
        return f"{dispute['state']}, {dispute['amount']} taken back"
    return dispute["state"] if dispute else None


def _invoice(invoice: Invoice) -> str:
    owed = f", {invoice['owed']} owed, due on {invoice['due_on']}" if invoice["due_on"] else ""
    return f"{invoice['received']} received{owed}"


def _say_rows(title: str, rows: Sequence[Mapping[str, object]], *columns: str) -> None:
    """The title stands in for the first column's heading."""
    if rows:
        say()
        header = [name.upper() for name in (title, *columns[1:])]
        say_table(header, ([row[name] for name in columns] for row in rows))
