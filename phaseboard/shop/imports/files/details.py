"""What an order's rows say in the optional columns: of its parcel, payment and further charges.

Such a heading often means something else, as "Fee" does in a payment provider's report. So a cell
that does not fit is left out, and its column reported as unread, unless --map named that column.
"""

import re
from collections.abc import Callable, Sequence
from datetime import datetime
from decimal import Decimal
from typing import TypeVar

from phaseboard import Invalid
from phaseboard.shop.imports.files import cells, columns
from phaseboard.shop.imports.files.cells import bad
from phaseboard.shop.imports.files.sheet import Record, Sheet
from phaseboard.shop.orders.model import Order
from phaseboard.shop.storefronts import stated
from phaseboard.shop.storefronts.stated import Fields, refined

T = TypeVar("T")

_TERMS = re.compile(r"(?:net ?)?(\d{1,3})(?:\.0+)?(?: ?days?)?(?: net)?|(?:due )?(?:up)?on receipt")
_OPTION = re.compile(r"(\w[\w -]*?) ?[:=] ?(?!//)(.+)")
_BETWEEN_OPTIONS = re.compile(r" ?[;|,] ?(?=\w[\w -]{0,40}[:=])")


class Details:
    def __init__(self, sheet: Sheet) -> None:
        self.sheet = sheet
        # Grows as orders are read.
        self.unread = sheet.unread()

    def leave_out(self, field: str, why: str) -> None:
        if field in self.sheet.mapped:
            raise bad(why)
        if (heading := self.sheet.heading(field)) not in self.unread:
            self.unread.append(heading)

    def value(self, rows: Sequence[Record], field: str, read: Callable[[str], T]) -> T | None:
        """What the rows agree on, if any of them has the field."""
        if field not in self.sheet.columns:
            return None
        try:
            values = [read(text) for text in _texts(rows, field)]
            if any(value != values[0] for value in values):
                raise bad(f"The order's rows disagree on its {field}.")
        except Invalid as error:
            self.leave_out(field, error.message)
            return None
        return values[0] if values else None

    def flag(self, record: Record, field: str) -> bool | None:
        return self.value([record], field, lambda text: cells.flag(text, field))

    def amount(self, rows: Sequence[Record], field: str, currency: str) -> Decimal | None:
        return self.value(rows, field, lambda t: cells.number(t, field, self.sheet.mark, currency))

    def of_line(self, record: Record) -> Fields:
        return {
            "options": self.value([record], "options", self._options),
            "ships": self.flag(record, "requires_shipping") is not False,
            "custom": bool(self.flag(record, "custom_item")),
        }

    def add_parcel(self, order: Fields, rows: Sequence[Record]) -> None:
        order["note"] = stated.note("\n".join(_texts(rows, "note")))
        order["reference"] = self.value(rows, "reference", _code)
        order["shipping_method"] = self.value(rows, "shipping_method", stated.short)
        if to := order.get("ship_to"):
            to["company"] = self.value(rows, "ship_company", stated.short)
            to["phone"] = self.value(rows, "ship_phone", _code)

    def charges(self, order: Fields, rows: Sequence[Record]) -> dict[str, Decimal]:
        """The amounts, by field, that would change the order's total."""
        fields = columns.OPTIONAL_AMOUNTS
        return {f: n for f in fields if (n := self.amount(rows, f, order["currency"]))}

    def with_payment(self, order: Order, rows: Sequence[Record]) -> Order:
        values: Fields = {"gift_card_amount": self.amount(rows, "gift_card_amount", order.currency)}
        if order.payment.method == "invoice":
            values["terms_days"] = self.value(rows, "terms_days", _days)
            values["due_on"] = self.value(rows, "due_on", lambda t: self._at(t, "due_on").date())
        elif order.payment.method == "prepaid" and order.payment.paid:
            values["paid_at"] = self.value(rows, "paid_at", lambda t: self._at(t, "paid_at"))
        for field, value in values.items():
            if value is not None:
                payment = vars(order.payment) | {field.removesuffix("_amount"): value}
                if not (better := refined(order, payment=payment)):
                    self.leave_out(field, f"{field} is {value}, which does not fit the order.")
                order = better or order
        return order

    def _at(self, text: str, field: str) -> datetime:
        if not self.sheet.date_order and len(cells.date_orders(text) or ()) > 1:
            raise bad(f"{field} is {text!r}, which could have the day or the month first.")
        return self.sheet.moment(text, field)

    def _options(self, text: str) -> dict[str, str]:
        """From "Size: M; Colour: red". Other text is one option, named by its heading."""
        text = stated.short(text)
        parts = [_OPTION.fullmatch(part) for part in _BETWEEN_OPTIONS.split(text)]
        pairs = [(part[1], part[2]) for part in parts if part]
        whole = (stated.short(self.sheet.heading("options")), text)
        return stated.options(pairs if all(parts) else [whole])


def charged(order: Fields, amounts: dict[str, Decimal], *, more_tax: bool) -> Fields:
    """The changes that these amounts make. With `more_tax`, the order's tax lacks shipping's."""
    charges = [
        {"kind": kind, "amount": amounts[kind], "tax": 0 if kind in ("tip", "rounding") else None}
        for kind in columns.CHARGES
        if kind in amounts
    ]
    changes: Fields = {"charges": charges + order.get("charges", [])}
    if off := amounts.get("shipping_discount"):
        shipping = {"kind": "shipping", "amount": order.get("shipping") or 0, "discount": abs(off)}
        changes |= {"shipping": None, "charges": [shipping, *changes["charges"]]}
    if more_tax and "shipping_tax" in amounts:
        changes["tax"] = (order.get("tax") or 0) + amounts["shipping_tax"]
    return changes


def _texts(rows: Sequence[Record], field: str) -> list[str]:
    texts = dict.fromkeys(row[field] for row in rows if field in row)
    return [text for text in texts if not cells.is_nothing(text)]


def _code(text: str) -> str:
    return stated.short(cells.identifier(text))


def _days(text: str) -> int:
    if not (match := _TERMS.fullmatch(text.lower())):
        raise bad(f"terms_days is {text!r}, which is not a number of days, such as Net 30.")
    return int(match[1] or 0)
