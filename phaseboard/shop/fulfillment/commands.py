"""Commands that pick, ship and release orders."""

from collections import Counter
from itertools import islice
from typing import Annotated

from typer import Option

from phaseboard import Invalid
from phaseboard.client import Pick
from phaseboard.ext.commands import (
    AsJson,
    Data,
    connect,
    say,
    say_json,
    say_table,
)
from phaseboard.shop.options import Id, Limit, Lines, describe_address, describe_lines, parse_lines


def picks(limit: Limit = 0, as_json: AsJson = False, data: Data = None) -> None:
    """Oldest first, followed by the sum of each SKU over the orders that are not on hold."""
    with connect(data) as client:
        orders = list(islice(client.picks(), limit or None))
    if as_json:
        say_json({"orders": orders})
    elif orders:
        _say_picks(orders)
    else:
        say("Nothing to pick.")


def _say_picks(orders: list[Pick]) -> None:
    totals = Counter[tuple[str, str]]()
    for order in orders:
        address = describe_address(order["ship_to"])
        say(f"{order['id']}, due {order['dispatch_date']}: {address}".rstrip(": "))
        if order["missing_address"]:
            say("  ! The address is missing or incomplete.")
        for hold in order["holds"]:
            say(f"  ! On hold. {hold['message']}")
        for line in order["lines"]:
            say(f"  {line['quantity']} x {line['sku']}  {line['name']}")
            totals[line["sku"], line["name"]] += 0 if order["holds"] else line["quantity"]
    say()
    say_table(["SKU", "NAME", "TO PICK"], ((*key, n) for key, n in sorted((+totals).items())))


def ship(
    id: Id,
    lines: Lines = None,
    carrier: Annotated[str | None, Option(metavar="NAME")] = None,
    tracking: Annotated[str | None, Option(metavar="NUMBER")] = None,
    name: Annotated[
        str | None, Option("--id", metavar="NAME", help="The shipment's. [default: the tracking]")
    ] = None,
    data: Data = None,
) -> None:
    """With no lines, all that remains has shipped. Each shipment is recorded once."""
    if not (name := name or tracking or (None if lines else "rest")):
        raise Invalid("bad_option", "Name a partial shipment with --tracking or --id.")
    with connect(data) as client:
        sent = client.ship(
            id, id=name, carrier=carrier, tracking=tracking, lines=parse_lines(lines)
        )
    say(f"Shipped {describe_lines(sent['lines'])} of order {id}.")


def holds(as_json: AsJson = False, data: Data = None) -> None:
    with connect(data) as client:
        orders = list(client.holds())
    if as_json:
        say_json({"orders": orders})
    elif orders:
        say_table(["ID", "WHY"], ((o["id"], h["message"]) for o in orders for h in o["holds"]))
    else:
        say("No order is on hold.")


def release(id: Id, data: Data = None) -> None:
    with connect(data) as client:
        client.release(id)
    say(f"Released {id}.")
