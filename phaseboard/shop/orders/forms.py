"""Reads the lines of goods that the shop's forms send."""

from itertools import zip_longest
from typing import Any

from phaseboard.ext.pages import Visit

# An order's page. Its forms post to paths under it.
ORDER_PAGE = "/cases/order/{id:text}"


def as_integer(text: str) -> int | str:
    """Other text is left for the model to refuse, by its field's name."""
    return int(text) if text.isdecimal() and len(text) < 20 else text


def lines_of(visit: Visit, *more: str) -> list[dict[str, Any]]:
    """The form's rows of a SKU, a quantity and `more`, without the blank ones."""
    names = ("sku", "quantity", *more)
    lines: list[dict[str, Any]] = [
        {name: text for name, text in zip(names, row, strict=True) if text}
        for row in zip_longest(*map(visit.all_given, names))
    ]
    for line in lines:
        if "quantity" in line:
            line["quantity"] = as_integer(line["quantity"])
    return [line for line in lines if line]


def parcels_of(visit: Visit) -> list[dict[str, Any]] | None:
    """The rows in which some units were entered, or None if the form has no rows."""
    lines = lines_of(visit)
    return [line for line in lines if line.get("quantity")] if lines else None
