"""What Stripe's amounts, payments and disputes mean in the shop's terms."""

from fractions import Fraction
from functools import cache
from typing import Any

from phaseboard import Refused
from phaseboard.ext.values import decimals
from phaseboard.shop.orders.money import describe_amount
from phaseboard.shop.payment.providers.provider import Dispute, State

# A request or an object in Stripe's own JSON.
Json = dict[str, Any]

# Where Stripe does not count in hundredths. It does for ISK and UGX, which ISO gives no decimals.
_PLACES = dict.fromkeys(
    ("BIF", "CLP", "DJF", "GNF", "JPY", "KMF", "KRW", "MGA", "PYG", "RWF", "VND", "VUV"), 0
)
_PLACES |= dict.fromkeys(("XAF", "XOF", "XPF"), 0)
_PLACES |= dict.fromkeys(("BHD", "JOD", "KWD", "OMR", "TND"), 3)

_STATES: dict[str, State] = {
    "requires_payment_method": "prepared",
    "requires_confirmation": "prepared",
    "requires_action": "needs_customer",
    "succeeded": "succeeded",
    "canceled": "voided",
}
# Any other status is that of an open dispute. An inquiry that closes has left the money with us.
_DISPUTES: dict[str, Dispute] = {
    "warning_needs_response": "inquiry",
    "warning_under_review": "inquiry",
    "warning_closed": "won",
    "won": "won",
    "lost": "lost",
}
_GRAVEST_FIRST: tuple[Dispute, ...] = ("open", "lost", "inquiry", "won")


def to_stripe(amount_minor: int, currency: str) -> int:
    amount = amount_minor * _scale(currency)
    # Stripe's thousandths must end in a zero.
    if amount % (10 if _PLACES.get(currency) == 3 else 1):
        shown = describe_amount(amount_minor, currency)
        raise Refused("amount_not_supported", f"Stripe cannot move {shown} without rounding it.")
    return int(amount)


def from_stripe(amount: int, currency: str) -> int:
    return int(amount / _scale(currency))


def state_of(intent: Json) -> State:
    state, failure = _STATES.get(intent["status"], "processing"), intent.get("last_payment_error")
    if state != "prepared" or not failure:
        return state
    # The bank wants a challenge after all. The customer can come back and complete this payment.
    challenged = "authentication_required" in (failure.get("code"), failure.get("decline_code"))
    return "needs_customer" if challenged else "declined"


def has_failed(refund: Json) -> bool:
    return refund["status"] in ("failed", "canceled")


def sum_up_disputes(disputes: list[Json]) -> tuple[Dispute | None, int]:
    """How the gravest of a payment's disputes stands, and what they have taken in minor units."""
    found = [(_dispute_state(each), each) for each in disputes]
    gravest = min((state for state, _ in found), key=_GRAVEST_FIRST.index, default=None)
    return gravest, sum(_taken_minor(each) for state, each in found if state in ("open", "lost"))


def noted(thing: Json, name: str) -> str:
    return str((thing.get("metadata") or {}).get(name, ""))


def _dispute_state(dispute: Json) -> Dispute:
    if dispute["status"] == "prevented":  # by turning it down, or by paying the customer back
        return "lost" if _withdrawn(dispute) > 0 else "won"
    return _DISPUTES.get(dispute["status"], "open")


def _taken_minor(dispute: Json) -> int:
    """One that was partly won counts as lost, and only the balance shows the part that came back.

    A balance in another currency cannot say so exactly, and the dispute's own amount is taken.
    """
    currencies = {each["currency"] for each in dispute["balance_transactions"]}
    amount = _withdrawn(dispute) if currencies == {dispute["currency"]} else dispute["amount"]
    return from_stripe(amount, dispute["currency"].upper())


def _withdrawn(dispute: Json) -> int:
    """In the balance's currency, and without fees."""
    return -sum(int(each["amount"]) for each in dispute["balance_transactions"])


@cache
def _scale(currency: str) -> Fraction:
    return Fraction(10) ** (_PLACES.get(currency, 2) - decimals(currency))
