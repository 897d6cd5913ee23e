"""Commands that pick, ship, track and release orders."""

from dataclasses import asdict
from itertools import islice
from typing import Annotated

from typer import Argument, Exit, Option

from phaseboard import Invalid
from phaseboard.client import Pick, ReleaseOutcome
from phaseboard.ext.commands import (
    AsJson,
    Data,
    connect,
    counted,
    progress_bar,
    say,
    say_json,
    say_table,
    warn,
)
from phaseboard.shop.fulfillment.importing import ShipmentImport
from phaseboard.shop.fulfillment.pick_lines import totals_of
from phaseboard.shop.imports import console
from phaseboard.shop.imports.files.shipments import read_shipments
from phaseboard.shop.options import Id, Limit, Lines, describe_address, describe_lines, parse_lines

RELEASE_BATCH = 1000

Carrier = Annotated[str | None, Option(metavar="NAME")]

_LABEL_OUTCOMES = {
    "recorded": "recorded",
    "updated": "added to a shipment without tracking",
    "voided": "taken off as voided",
    "duplicate": "already known",
    "skipped": "skipped",
}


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
    for order in orders:
        address = describe_address(order["ship_to"])
        say(f"{order['id']}, due {order['dispatch_date']}: {address}".rstrip(": "))
        if order["missing_address"]:
            say("  ! The address is missing or incomplete.")
        for hold in order["holds"]:
            say(f"  ! On hold. {hold['message']}")
        if order["shipping_method"]:
            say(f"  Ship by: {order['shipping_method']}")
        if order["reference"]:
            say(f"  Reference: {order['reference']}")
        # Each line is marked, or a customer's note could pass for goods to pick.
        for text in (order["note"] or "").splitlines():
            say(f"  Note: {text}".rstrip())
        for line in order["lines"]:
            say(f"  {line['quantity']} x {line['sku']}  {line['name']}".rstrip())
            for name, value in line["options"].items():
                say(f"      {name}: {value}")
    say()
    totals = ((each["sku"], each["name"], each["quantity"]) for each in totals_of(orders))
    say_table(["SKU", "NAME", "TO PICK"], totals)


def ship(
    id: Id,
    lines: Lines = None,
    carrier: Carrier = None,
    tracking: Annotated[str | None, Option(metavar="NUMBER")] = None,
    name: Annotated[
        str | None, Option("--id", metavar="NAME", help="The shipment's, if it has no tracking.")
    ] = None,
    data: Data = None,
) -> None:
    """With no lines, all that remains has shipped. Each shipment is recorded once."""
    if not (name or tracking):
        if lines:
            raise Invalid("bad_option", "Name a partial shipment with --tracking or --id.")
        name = "rest"
    with connect(data) as client:
        sent = client.ship(
            id, id=name or None, carrier=carrier, tracking=tracking, lines=parse_lines(lines)
        )
    say(f"Shipped {describe_lines(sent['lines']) or 'a parcel'} of order {id}.")


def import_shipments(
    file: console.File,
    source: console.Source = None,
    carrier: Annotated[str | None, Option(metavar="NAME", help="For rows that state none.")] = None,
    dry_run: console.DryRun = False,
    rejects: console.Rejects = None,
    columns: console.Map = None,
    decimal: console.Mark = None,
    sheet: console.Sheet = None,
    encoding: console.Encoding = None,
    as_json: AsJson = False,
    data: Data = None,
) -> None:
    """Columns: order, carrier and tracking, and optionally sku and quantity, or their usual other
    names. A label without lines ships all that remains of its order.
    """
    options = console.reader_options(locals() | {"timezone": "UTC"})  # No date is read.
    console.require_new(rejects)
    read = read_shipments(file, options)
    with (
        connect(data, retry_seconds=console.RETRY_SECONDS) as client,
        console.resumable(),
        progress_bar() as bar,
    ):
        report = ShipmentImport(client, read, options.source, carrier, dry_run).run(bar)
    console.mention_encoding(read.encoding)
    console.mention_unread(read.unread_columns)
    if as_json:
        counts = {name: report.outcomes[name] for name in _LABEL_OUTCOMES}
        counts["duplicates"] = counts.pop("duplicate")
        listed = {"rejected": report.rejected, "notes": report.notes}
        problems = {name: list(map(asdict, found)) for name, found in listed.items()}
        say_json({**counts, **problems, "encoding": read.encoding})
    else:
        console.list_problems("Rejected", "ORDER", report.rejected)
        console.list_problems("Worth a look", "ORDER", report.notes)
        counts = {words: report.outcomes[name] for name, words in _LABEL_OUTCOMES.items()}
        counts["rejected"] = len(report.rejected)
        console.sum_up(counted(sum(counts.values()), "label"), counts, dry_run)
    if report.unknown and not source:
        warn("If these orders came from a web shop, name it with --source.")
    if rejects and report.rejected:
        read.save_rejected(report.reasons, rejects)
        warn(f"The rejected rows are in {rejects}.")
    raise Exit(1 if report.rejected else 0)


def tracking(
    id: Id,
    number: Annotated[
        str | None, Argument(metavar="[NUMBER]", help='The right one. "" takes it off.')
    ] = None,
    carrier: Carrier = None,
    shipment: Annotated[
        str | None, Option(metavar="NAME", help="Its id or tracking, if the order has several.")
    ] = None,
    data: Data = None,
) -> None:
    """What is left out stays as it is. It also works after the order has ended."""
    with connect(data) as client:
        sent = client.correct_tracking(id, shipment=shipment, carrier=carrier, tracking=number)
    by = f" by {sent['carrier']}" if sent["carrier"] else ""
    say(f"Shipment {sent['id']} of order {id} went{by} with {sent['tracking'] or 'no tracking'}.")


def holds(as_json: AsJson = False, data: Data = None) -> None:
    with connect(data) as client:
        orders = list(client.holds())
    if as_json:
        say_json({"orders": orders})
    elif orders:
        rows = ((o["id"], hold["code"], hold["message"]) for o in orders for hold in o["holds"])
        say_table(["ID", "CODE", "WHY"], rows)
    else:
        say("No order is on hold.")


def release(
    ids: Annotated[list[str] | None, Argument(metavar="[ID]...", show_default=False)] = None,
    code: Annotated[
        str | None,
        Option("--code", metavar="CODE", help="Only this hold, such as possibly_shipped."),
    ] = None,
    data: Data = None,
) -> None:
    """With --code and no ids, every order that has such a hold. `holds` lists the codes."""
    ids = list(dict.fromkeys(ids or ()))
    outcomes: list[ReleaseOutcome] = []
    with connect(data) as client:
        if len(ids) == 1 and code is None:
            client.release(ids[0])
            say(f"Released {ids[0]}.")
            return
        for start in range(0, len(ids) or 1, RELEASE_BATCH):
            outcomes += client.release_orders(ids[start : start + RELEASE_BATCH] or None, code=code)
    if refused := [(each["id"], each["error"]["message"]) for each in outcomes if "error" in each]:
        say_table(["ID", "NOT RELEASED"], refused)
    released = counted(len(outcomes) - len(refused), "order")
    say(f"Released {released}." if outcomes else f"No order is on hold as {code}.")
    raise Exit(1 if refused else 0)
