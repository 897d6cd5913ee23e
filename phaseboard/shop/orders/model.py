"""Orders and products as a shop states them.

Each value has one spelling, so two orders with equal content dump to equal JSON.
"""

import re
from datetime import UTC, datetime
from decimal import Decimal
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    AwareDatetime,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetPydanticSchema,
    StrictBool,
    ValidationError,
    model_validator,
)
from pydantic_core import PydanticCustomError, core_schema

from phaseboard import Invalid
from phaseboard.shop.orders import totals
from phaseboard.shop.orders.money import Amount, Currency, exact_minor

MAX_LINES = 20_000
MAX_QUANTITY = 1_000_000_000
MAX_ID_LENGTH = 128
MAX_TEXT_LENGTH = 500

_PLAIN = r"^\P{Cc}*$"
# "." and ".." cannot be named in a URL's path.
_PLAIN_AND_NOT_DOTS = r"^(\P{Cc}*[^.\p{Cc}]\P{Cc}*|\.{3,})$"
_WHOLE = re.compile(r"(-?\d{1,15})(\.0+)?")
_CARD_NUMBER = re.compile(r"(\d[ .-]*){12,19}")


def _text(max_length: int, *, key: bool = False, upper: bool = False) -> GetPydanticSchema:
    """Stripped text without control characters, checked wholly inside pydantic-core."""
    tidy = core_schema.str_schema(
        min_length=int(key), max_length=max_length, strip_whitespace=True, to_upper=upper
    )
    plain = core_schema.custom_error_schema(
        # The length is checked again because upper case can be longer.
        core_schema.str_schema(
            pattern=_PLAIN_AND_NOT_DOTS if key else _PLAIN, max_length=max_length
        ),
        custom_error_type="plain_text",
        custom_error_message="must not hold line breaks or other control characters"
        + (', or be "." or ".."' if key else ""),
    )
    return GetPydanticSchema(lambda *_: core_schema.chain_schema([tidy, plain]))


def _integer_as_text(value: object) -> object:
    return str(value) if type(value) is int else value


def _whole(value: object) -> object:
    """JSON does not tell 2.0 from 2."""
    if type(value) in (float, Decimal) and (match := _WHOLE.fullmatch(str(value))):
        return int(match[1])
    return value


def _in_utc(at: datetime) -> datetime:
    if not 1900 <= at.year < 3000:
        raise ValueError("must be between the years 1900 and 2999")
    return at.astimezone(UTC)


def _unless_empty(part: BaseModel | None) -> BaseModel | None:
    return part if part and any(part.__dict__.values()) else None


_NONE_IF_BLANK = AfterValidator(lambda value: value or None)

Id = Annotated[str, _text(MAX_ID_LENGTH, key=True), BeforeValidator(_integer_as_text)]
Sku = Annotated[str, _text(MAX_ID_LENGTH, key=True, upper=True), BeforeValidator(_integer_as_text)]
Text = Annotated[str, _text(MAX_TEXT_LENGTH)]
Quantity = Annotated[int, Field(strict=True, gt=0, le=MAX_QUANTITY), BeforeValidator(_whole)]
Moment = Annotated[AwareDatetime, AfterValidator(_in_utc)]
Method = Literal["card", "invoice", "prepaid"]
SourceStatus = Literal["shipped", "cancelled", "test"]
_OptionalText = Annotated[Text | None, _NONE_IF_BLANK]
_OptionalAmount = Annotated[Amount | None, _NONE_IF_BLANK]


def normal_sku(text: str) -> str:
    return text.strip().upper()


def explain(error: ValidationError) -> str:
    """The first few problems on one line. It repeats no input, which may be a card number."""
    problems = []
    for each in error.errors(include_input=False, include_url=False)[:3]:
        message = each["msg"].removeprefix("Value error, ").rstrip(".")
        place = ".".join(str(part) for part in each["loc"])
        problems.append(f"{place}: {message}" if place else message)
    return "; ".join(problems) + "."


class _Model(BaseModel):
    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True)


class Product(_Model):
    sku: Sku
    name: Text
    price: Amount
    currency: Currency
    tracked: StrictBool = True


class Customer(_Model):
    id: Id | None = None
    name: _OptionalText = None
    email: _OptionalText = None


class Address(_Model):
    name: _OptionalText = None
    line1: _OptionalText = None
    line2: _OptionalText = None
    city: _OptionalText = None
    region: _OptionalText = None
    postal_code: _OptionalText = None
    country: _OptionalText = None


class Line(_Model):
    sku: Sku
    quantity: Quantity
    unit_price: Amount | None = Field(None, description="The catalog's price, if left out.")
    discount: _OptionalAmount = Field(None, description="An amount off the whole line.")
    name: _OptionalText = None


class Payment(_Model):
    method: Method
    token: _OptionalText = Field(None, description="The provider's token for a card.")
    paid: StrictBool = Field(True, description="False while a prepaid order's money is awaited.")

    @model_validator(mode="after")
    def _fits_the_method(self) -> Self:
        if self.token and _CARD_NUMBER.fullmatch(self.token):
            raise ValueError("the token looks like a card number; send the provider's token")
        if self.method == "card" and not self.token:
            raise ValueError("a card payment needs a token")
        if not self.paid and self.method != "prepaid":
            raise ValueError("only a prepaid order can be marked as not yet paid")
        return self


class Order(_Model):
    id: Id
    currency: Currency
    customer: Annotated[Customer | None, AfterValidator(_unless_empty)] = None
    lines: list[Line] = Field(min_length=1, max_length=MAX_LINES, fail_fast=True)
    payment: Payment
    placed_at: Moment | None = None
    ship_to: Annotated[Address | None, AfterValidator(_unless_empty)] = None
    taxes_included: StrictBool = False
    discount: _OptionalAmount = None
    shipping: _OptionalAmount = None
    tax: _OptionalAmount = None
    total: Amount | None = Field(None, description="If stated, it must add up.")
    source_status: SourceStatus | None = Field(
        None, description="What the source already did with it. Such an order never ships."
    )
    replaces: Id | None = Field(None, description="The order that this one revises.")

    @model_validator(mode="after")
    def _adds_up(self) -> Self:
        if self.replaces == self.id:
            raise ValueError("an order cannot replace itself")
        currency = self.currency
        try:
            priced = [
                totals.line_minor(line, line.unit_price, currency)
                for line in self.lines
                if line.unit_price is not None
            ]
            if len(priced) == len(self.lines):
                totals.total_minor(self, sum(priced))
            else:
                stated = [self.discount, self.shipping, self.tax, self.total]
                for amount in filter(None, stated + [line.discount for line in self.lines]):
                    exact_minor(amount, currency)
        except Invalid as error:
            context: dict[str, Any] = {"message": error.message}
            raise PydanticCustomError(error.code, "{message}", context) from None
        return self
