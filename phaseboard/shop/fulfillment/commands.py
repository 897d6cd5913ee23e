"""Commands for the warehouse."""

from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import datetime
from itertools import islice
from typing import Annotated, Any

from typer import Argument, Option

from phaseboard.cli.cases import Id
from phaseboard.cli.context import connect
from phaseboard.cli.options import AsJson, Data
from phaseboard.cli.output import say, say_json, say_table, warn
from phaseboard.contracts.errors import Invalid

Sku = Annotated[str, Argument(metavar="SKU")]
Lines = Annotated[list[str] | None, Argument(metavar="[SKU=QUANTITY]...", show_default=False)]
Once = Annotated[
    str, Option("--id", metavar="NAME", help="Your name for it. The same name acts only once.")
]
Limit = Annotated[int, Option(min=0, help="At most this many. 0 lists all.")]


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


def _say_picks(orders: list[dict[str, Any]]) -> None:
    totals = Counter[tuple[str, str]]()
    for order in orders:
        address = ", ".join((order["ship_to"] or {}).values())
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
        sent = client.ship(id, id=name, carrier=carrier, tracking=tracking, lines=parse(lines))
    say(f"Shipped {listed(sent['lines'])} of order {id}.")


def receive(
    name: Once,
    lines: Annotated[list[str], Argument(metavar="SKU=QUANTITY...")],
    data: Data = None,
) -> None:
    """Name it after the delivery note. Orders that wait for these goods go on, oldest first."""
    with connect(data) as client:
        _say_stock(client.receive(parse(lines) or [], id=name))


def count(
    sku: Sku,
    on_hand: Annotated[int, Argument(metavar="ON_HAND", min=0)],
    at: Annotated[
        str | None, Option(metavar="TIME", help="When you counted, like 2026-03-31T17:00.")
    ] = None,
    force: Annotated[
        bool, Option("--force", help="Take it even if stock has moved since.")
    ] = False,
    data: Data = None,
) -> None:
    """Count all that has not shipped, picked and packed goods too."""
    try:
        moment = datetime.fromisoformat(at).astimezone() if at else None
    except ValueError:
        raise Invalid("bad_option", f"--at takes a time like 2026-03-31T17:00, not {at}.") from None
    with connect(data) as client:
        _say_stock([client.count_stock(sku, on_hand, counted_at=moment, force=force)])


def adjust(
    sku: Sku,
    by: Annotated[int, Option(metavar="UNITS", help="Negative to take stock away.")],
    reason: Annotated[str, Option(metavar="TEXT")],
    name: Once,
    data: Data = None,
) -> None:
    with connect(data) as client:
        _say_stock([client.adjust_stock(sku, by, id=name, reason=reason)])


def stock(
    search: Annotated[str | None, Argument(metavar="[TEXT]", help="Part of a SKU or name.")] = None,
    short: Annotated[bool, Option("--short", help="Only what is sold out or waited for.")] = False,
    limit: Limit = 100,
    as_json: AsJson = False,
    data: Data = None,
) -> None:
    with connect(data) as client:
        found = client.products(q=search, short=short)
        products = list(islice(found, limit or None))
        more = next(found, None) is not None
    say_json({"products": products}) if as_json else _say_stock(products)
    if more:
        warn(f"These are the first {limit}. --limit 0 lists all.")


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


def parse(lines: list[str] | None) -> list[dict[str, Any]] | None:
    """Lines as SKU=QUANTITY, or as SKU=QUANTITY@PRICE."""
    parsed = []
    for line in lines or ():
        sku, _, rest = line.rpartition("=")
        quantity, priced, price = rest.partition("@")
        if not (sku and quantity.isdecimal() and len(quantity) < 15):
            raise Invalid("bad_line", f"Write a line as SKU=QUANTITY, like MUG=2, not {line!r}.")
        parsed.append(
            {"sku": sku, "quantity": int(quantity)} | ({"unit_price": price} if priced else {})
        )
    return parsed or None


def listed(lines: Iterable[Mapping[str, Any]]) -> str:
    return ", ".join(f"{line['quantity']} x {line['sku']}" for line in lines)


def _say_stock(products: Iterable[Mapping[str, Any]]) -> None:
    columns = ("sku", "name", "on_hand", "reserved", "available", "awaited")
    header = [name.replace("_", " ").upper() for name in columns]
    say_table(header, ([product[name] for name in columns] for product in products))
