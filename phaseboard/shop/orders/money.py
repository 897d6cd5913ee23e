"""Amounts as decimals, and as whole minor units of their currency."""

import re
from collections.abc import Sequence
from decimal import Decimal
from functools import lru_cache
from typing import Annotated

from pydantic import AfterValidator, PlainSerializer, PlainValidator, WithJsonSchema

from phaseboard import Invalid
from phaseboard.ext.values import decimals, from_minor, is_currency

MAX_AMOUNT = 10**12
MAX_PLACES = 6
# Exact in a JSON number, and far enough below 2^63 that SQL can add totals up.
MAX_MINOR = 10**14
# A binary float holds any decimal of this many digits exactly, and no more.
FLOAT_DIGITS = 15

_NUMBER = re.compile(r"-?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,2})?")


def to_minor(amount: Decimal, currency: str, times: int = 1) -> int:
    """The amount, `times` over, in minor units. Halves round away from zero."""
    top, bottom = amount.as_integer_ratio()
    scale: int = 10 ** decimals(currency)
    minor = (2 * abs(top) * times * scale + bottom) // (2 * bottom)
    return minor if top >= 0 else -minor


def exact_minor(amount: Decimal | None, currency: str) -> int:
    """The amount in minor units, which must need no rounding. One that is not stated is 0."""
    if amount is None:
        return 0
    top, bottom = amount.as_integer_ratio()
    scale: int = 10 ** decimals(currency)
    minor, rest = divmod(top * scale, bottom)
    if rest:
        raise Invalid(
            "too_many_decimals",
            f"{amount:f} is finer than {currency}, which has {decimals(currency)} decimals.",
        )
    return minor


def format_minor(minor: int, currency: str) -> str:
    """Plain text with the currency's decimals, such as "58960.79"."""
    return str(from_minor(minor, currency))


def describe_amount(minor: int, currency: str) -> str:
    return f"{format_minor(minor, currency)} {currency}"


def format_price(price: Decimal, currency: str) -> str:
    """With the currency's decimals, or with more if the price is finer than those."""
    return f"{price:.{max(decimals(currency), -int(price.as_tuple().exponent))}f}"


def price_of(line_minor: int, quantity: int, currency: str) -> Decimal:
    """The plainest unit price at which that many units come to the line's amount."""
    exact = from_minor(line_minor, currency) / quantity
    prices = [round(exact, places) for places in range(decimals(currency), MAX_PLACES + 1)]
    return next((p for p in prices if to_minor(p, currency, quantity) == line_minor), prices[-1])


def scaled(minor: int, top: int, bottom: int) -> int:
    """That fraction of an amount. Halves round up."""
    return (2 * minor * top + bottom) // (2 * bottom)


def allocate(minor: int, weights: Sequence[int]) -> list[int]:
    """Split an amount in proportion, losing nothing. Weights that are all zero share equally.

    Units left over go to the largest remainders, and among equals to the earliest.
    """
    if not any(weights):
        weights = [1] * len(weights)
    whole = sum(weights)
    shares = [minor * weight // whole for weight in weights]
    by_remainder = sorted(range(len(weights)), key=lambda i: -(minor * weights[i] % whole))
    for index in by_remainder[: minor - sum(shares)]:
        shares[index] += 1
    return shares


def _currency(code: str) -> str:
    code = code.strip().upper()
    if not is_currency(code):
        raise ValueError("must be an ISO 4217 currency code, such as USD")
    return code


@lru_cache(maxsize=8192)
def _canonical(text: str, from_float: bool) -> Decimal:
    if not _NUMBER.fullmatch(text):
        raise ValueError('must be a decimal number, such as "12.50"')
    amount = Decimal(text)
    if amount < 0:
        raise ValueError("must not be negative")
    if amount >= MAX_AMOUNT:
        raise ValueError(f"must be below {MAX_AMOUNT:,}")
    if 10**MAX_PLACES % amount.as_integer_ratio()[1]:
        raise ValueError(f"must have at most {MAX_PLACES} decimals")
    amount = abs(amount).normalize()
    if from_float and len(amount.as_tuple().digits) > FLOAT_DIGITS:
        raise ValueError("has more digits than a JSON number keeps, so send it as a string")
    return Decimal(f"{amount:f}")


def _amount(value: object) -> Decimal:
    """One spelling for each value, so that equal orders are equal as text."""
    if not isinstance(value, str | Decimal | int | float) or len(text := str(value)) > 64:
        raise ValueError('must be a decimal number, such as "12.50"')
    return _canonical(text.strip(), isinstance(value, float))


def _signed_amount(value: object) -> Decimal:
    if not (text := str(value).strip()).startswith("-") or text.startswith("--"):
        return _amount(value)
    return 0 - _amount(-value if isinstance(value, float) else text[1:])


def _json_schema(signed: bool) -> WithJsonSchema:
    pattern = rf"^{'-?' * signed}[0-9]{{1,12}}(\.[0-9]{{1,{MAX_PLACES}}})?$"
    least = {"exclusiveMinimum": -MAX_AMOUNT} if signed else {"minimum": 0}
    number = {"type": "number", **least, "exclusiveMaximum": MAX_AMOUNT}
    schema = {"anyOf": [{"type": "string", "pattern": pattern}, number], "examples": ["12.50"]}
    return WithJsonSchema(schema, mode="validation")


_AS_TEXT = PlainSerializer(str, return_type=str, when_used="json")

Currency = Annotated[str, AfterValidator(_currency)]
Amount = Annotated[Decimal, PlainValidator(_amount), _AS_TEXT, _json_schema(signed=False)]
SignedAmount = Annotated[Decimal, PlainValidator(_signed_amount), _AS_TEXT, _json_schema(True)]
