"""What the commands of several features share: options, and lines and addresses as text."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any

from typer import Argument, Option

from phaseboard import Invalid
from phaseboard.client import Goods, ShipTo

Id = Annotated[str, Argument(metavar="ID", help="The order's id.")]
Lines = Annotated[list[str] | None, Argument(metavar="[SKU=QUANTITY]...", show_default=False)]
Once = Annotated[
    str, Option("--id", metavar="NAME", help="Your name for it. The same name acts only once.")
]
Limit = Annotated[int, Option(min=0, help="At most this many. 0 lists all.")]
Text = Annotated[str | None, Option(metavar="TEXT")]
Money = Annotated[str | None, Option(metavar="AMOUNT")]


def parse_lines(lines: list[str] | None) -> list[dict[str, Any]] | None:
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


def describe_lines(lines: Iterable[Goods]) -> str:
    """As "2 x MUG, 1 x TEA"."""
    return ", ".join(f"{line['quantity']} x {line['sku']}" for line in lines)


def describe_address(address: ShipTo | None) -> str:
    """In the order of a label, whatever the order in which its parts were given."""
    parts: Mapping[str, object] = address or {}
    shown = (part for part in ShipTo.__annotations__ if parts.get(part))
    return ", ".join(f"{'phone ' * (part == 'phone')}{parts[part]}" for part in shown)
