"""What another system's statuses and amounts mean for an order. Files and webhooks share it."""

import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from decimal import Decimal
from typing import Annotated, Any, NamedTuple

from pydantic import AfterValidator, ValidationError

from phaseboard import Invalid
from phaseboard.shop.orders.brief import SourceStatus
from phaseboard.shop.orders.model import Order, explain
from phaseboard.shop.orders.money import MAX_PLACES

_INVISIBLE = {
    **dict.fromkeys([*range(0x20), *range(0x7F, 0xA0), 0xA0, 0x202F], " "),
    **dict.fromkeys([0x200B, 0x200E, 0x200F, 0x2060, 0xFEFF]),
}
_FULFILLMENT = {
    "shipped": "shipped fulfilled completed complete delivered dispatched",
    "partly shipped": "partial partiallyfulfilled partiallyshipped partlyshipped",
    "cancelled": "cancelled canceled restocked",
    "open": "unfulfilled unshipped notshipped pending open new processing onhold scheduled",
}
_FINANCIAL = {
    "paid": "paid captured yes true 1",
    "unpaid": "pending unpaid notpaid authorized partiallypaid due failed no false 0",
    "partly refunded": "partiallyrefunded",
    "cancelled": "refunded voided expired",
}
_OVERALL = {
    "shipped": _FULFILLMENT["shipped"],
    "partly shipped": _FULFILLMENT["partly shipped"],
    "partly refunded": _FINANCIAL["partly refunded"],
    "cancelled": "cancelled canceled refunded voided void returned trash",
    "test": "test",
    "paid": "paid",
    "unpaid": "pending unpaid",
    "held": "onhold pendingpayment awaitingpayment failed",
    "open": "open new processing confirmed accepted approved unfulfilled unshipped",
}
_MEANINGS = {
    field: {word: meaning for meaning, words in table.items() for word in words.split()}
    for field, table in {
        "status": _OVERALL,
        "fulfillment_status": _FULFILLMENT,
        "financial_status": _FINANCIAL,
    }.items()
}
STATUS_FIELDS = tuple(_MEANINGS)
_ENDINGS: tuple[SourceStatus, ...] = ("test", "cancelled", "shipped")


def one_line(text: str) -> str:
    return unicodedata.normalize("NFC", text.replace("\r\n", " ").translate(_INVISIBLE)).strip()


# Text that a customer typed, line breaks and all.
Typed = Annotated[str | None, AfterValidator(lambda text: text and one_line(text))]


class Standing(NamedTuple):
    source_status: SourceStatus | None
    # None if the source does not say.
    paid: bool | None
    # The source keeps it back, whatever the terms of payment.
    held: bool


def standing(statuses: Mapping[str, str | None], facts: Mapping[str, bool]) -> Standing:
    """Weigh the source's status words, by field, and facts such as {"cancelled": True}."""
    said = {fact for fact, holds in facts.items() if holds}
    for field, text in statuses.items():
        if text:
            word = "".join(filter(str.isalnum, text.lower().removeprefix("wc-")))
            if word not in _MEANINGS[field]:
                raise Invalid(
                    "unknown_status", f"The {field} {text!r} does not say whether to ship."
                )
            said.add(_MEANINGS[field][word])
    ending = next((each for each in _ENDINGS if each in said), None)
    for partly in ("partly shipped", "partly refunded", "edited"):
        if not ending and partly in said:
            raise Invalid(
                "changed_at_source",
                f"The order is {partly} at its source, so it must not ship as it stands. "
                "Enter what is left as an order of its own.",
            )
    if "held" in said and not ending:
        return Standing(None, False, True)
    if said & {"paid", "partly refunded"}:
        return Standing(ending, True, False)
    return Standing(ending, False if "unpaid" in said else None, False)


def order_id(shop: str | None, number: str) -> str:
    return f"{shop}-{number}" if shop else number


def sku_or_id(*codes: str | int | None) -> str | None:
    """The first of a line's SKU and the shop's own ids for it. A custom item has none."""
    return next((str(code) for code in codes if code), None)


def price_each(amount: Decimal, quantity: int) -> Decimal:
    """The unit price of a line that states only what it comes to."""
    return round(amount / quantity, MAX_PLACES)


@contextmanager
def as_invalid_order() -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        raise Invalid("invalid_order", explain(error)) from None


def first_that_adds_up(order: Mapping[str, Any], readings: Sequence[Mapping[str, Any]]) -> Order:
    """Where a source leaves open how its amounts combine, its stated total decides.

    If no reading fits, the first one's error is raised.
    """
    for reading in readings if len(readings) > 1 else ():
        with suppress(ValidationError):
            return Order.model_validate({**order, **reading})
    try:
        return Order.model_validate({**order, **readings[0]})
    except ValidationError as error:
        raise Invalid("invalid_order", explain(error)) from None
