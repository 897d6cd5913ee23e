"""Commands that show and change the stock."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from itertools import islice
from typing import Annotated

from typer import Argument, Option

from phaseboard import Invalid
from phaseboard.ext.commands import AsJson, Data, connect, say_json, say_table, warn
from phaseboard.shop.options import Limit, Once, parse_lines

Sku = Annotated[str, Argument(metavar="SKU")]


def receive(
    name: Once,
    lines: Annotated[list[str], Argument(metavar="SKU=QUANTITY...")],
    data: Data = None,
) -> None:
    """Name it after the delivery note. Orders that wait for these goods go on, oldest first."""
    with connect(data) as client:
        _say_stock(client.receive(parse_lines(lines) or [], id=name))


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


def _say_stock(products: Iterable[Mapping[str, object]]) -> None:
    columns = ("sku", "name", "on_hand", "reserved", "available", "awaited")
    header = [name.replace("_", " ").upper() for name in columns]
    say_table(header, ([product[name] for name in columns] for product in products))
