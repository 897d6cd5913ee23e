"""The old and new price and count of each product that a catalog file changes."""

from collections.abc import Mapping
from typing import Any, Literal

from typing_extensions import TypedDict


class ProductChange(TypedDict):
    """A new product has no `old_price`, and one that is not tracked has no count.

    `count_left` says why the file's count, `counted`, is not taken.
    """

    id: str
    line: int
    old_price: str | None
    new_price: str
    old_currency: str | None
    new_currency: str
    old_on_hand: int | None
    new_on_hand: int | None
    counted: int | None
    count_left: Literal["undated", "outdated"] | None


def change_of(outcome: Mapping[str, Any], line: int, counted: int | None) -> ProductChange:
    """From the shop's answer about a product that it took."""
    old, new = outcome["before"] or {}, outcome["after"]
    return {
        "id": new["sku"],
        "line": line,
        "old_price": old.get("price"),
        "new_price": new["price"],
        "old_currency": old.get("currency"),
        "new_currency": new["currency"],
        "old_on_hand": old.get("on_hand"),
        "new_on_hand": new["on_hand"],
        "counted": counted,
        "count_left": outcome.get("count_left"),
    }


def differs(change: ProductChange) -> bool:
    old = change["old_price"], change["old_currency"], change["old_on_hand"]
    return old != (change["new_price"], change["new_currency"], change["new_on_hand"])


def reading_order(change: ProductChange) -> tuple[bool, bool]:
    """Known products that change come first, so that a list which is cut short still has them."""
    return not differs(change), change["old_price"] is None


def as_row(change: ProductChange) -> list[object]:
    """The cells of its line in a terminal."""
    old_price = change["old_price"] and f"{change['old_price']} {change['old_currency']}"
    prices = old_price, f"{change['new_price']} {change['new_currency']}"
    note = "" if old_price else "new product"
    if reason := change["count_left"]:
        note = f"{reason} count of {change['counted']} left alone"
    counts = change["old_on_hand"], change["new_on_hand"]
    return [change["line"], change["id"], *prices, *counts, note]
