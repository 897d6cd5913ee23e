"""Commands that list what is owed, and record the money that comes."""

from itertools import islice
from typing import Annotated

from typer import Argument, Option

from phaseboard.ext.commands import AsJson, Data, connect, counted, say, say_json, say_table, warn
from phaseboard.shop.books.commands import parse_day
from phaseboard.shop.options import Id, Limit, Once


def payment(
    id: Id,
    amount: Annotated[str, Argument(metavar="AMOUNT")],
    name: Once,
    on: Annotated[
        str | None, Option(metavar="YYYY-MM-DD", help="When it came. [default: today]")
    ] = None,
    back: Annotated[
        bool, Option("--back", help="It was paid back, or was entered in error.")
    ] = False,
    data: Data = None,
) -> None:
    """It may be a part. Name it after the bank's reference."""
    with connect(data) as client:
        invoice = client.receive_payment(
            id, "-" * back + amount, id=name, received_on=parse_day(on)
        )
    owed = f", and {invoice['owed']} is owed" if invoice["owed"] else ""
    say(f"{invoice['order_id']}: {invoice['received']} {invoice['currency']} has come{owed}.")


def receivables(
    customer: Annotated[str | None, Option(help="Only this customer's, by id or name.")] = None,
    overdue: Annotated[bool, Option("--overdue", help="Only those past their date.")] = False,
    overpaid: Annotated[
        bool, Option("--overpaid", help="Instead, those on which money is to go back.")
    ] = False,
    limit: Limit = 100,
    as_json: AsJson = False,
    data: Data = None,
) -> None:
    """By due date, oldest first."""
    standing = "overpaid" if overpaid else "overdue" if overdue else "owed"
    with connect(data) as client:
        found = client.receivables(standing=standing, customer=customer)
        orders, more = list(islice(found, limit or None)), next(found, None)
        totals = [] if customer or overpaid or as_json else client.debts()["totals"]
    if as_json:
        say_json({"orders": orders})
    elif not orders:
        say(f"No invoice is {standing}.")
    else:
        rows = (
            [
                *(each["id"], each["customer_name"] or each["customer_id"], each["invoiced_on"]),
                *(each["due_on"], f"{each['owed']} {each['currency']}"),
                counted(each["days_overdue"], "day") if each["days_overdue"] else "",
            ]
            for each in orders
        )
        say_table(["ORDER", "CUSTOMER", "INVOICED", "DUE", "OWED", "OVERDUE"], rows)
    for total in totals:
        invoices = counted(total["invoices"], "invoice")
        owed = f"{total['owed']} {total['currency']} is owed on {invoices}"
        say(f"In all, {owed}, and {total['overdue']} of it is overdue.")
    if more:
        warn(f"These are the first {limit}. --limit 0 lists all.")
