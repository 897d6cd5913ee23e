"""Currencies' minor units, such as cents."""

from decimal import Decimal
from functools import cache

from phaseboard.contracts.errors import Invalid


@cache
def _exponents() -> dict[str, int]:
    from iso4217 import Currency as Iso  # Parses an XML table, so not at import.

    return {each.code: each.exponent for each in Iso if each.exponent is not None}


def is_currency(code: str) -> bool:
    """Whether ISO 4217 has this code, in capitals."""
    return code in _exponents()


def decimals(currency: str) -> int:
    """How many decimals ISO 4217 gives the currency: 2 for USD, 0 for JPY, 3 for KWD."""
    try:
        return _exponents()[currency]
    except KeyError:
        raise Invalid("unknown_currency", f"{currency!r} is not an ISO 4217 currency.") from None


def from_minor(minor: int, currency: str) -> Decimal:
    """Minor units as an amount: `from_minor(1250, "USD") == Decimal("12.50")`."""
    return Decimal(f"{minor}E-{decimals(currency)}")
