"""Orders and products as a shop states them.

Each value has one spelling, so two orders with equal content dump to equal JSON.
"""

import re
from collections.abc import Iterable, Sequence
from datetime import UTC, date, datetime
from decimal import Decimal
from itertools import count
from typing import Annotated, Any, Self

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
from phaseboard.shop.orders.brief import ChargeKind, Method, SourceStatus
from phaseboard.shop.orders.money import Amount, Currency, SignedAmount, exact_minor

MAX_LINES = 20_000
MAX_QUANTITY = 1_000_000_000
MAX_ID_LENGTH = 128
MAX_TEXT_LENGTH = 500
MAX_NOTE_LENGTH = 5_000
MAX_OPTIONS = 100
MAX_CHARGES = 100
MAX_TERMS_DAYS = 730

_PLAIN = r"^\P{Cc}*$"
# "." and ".." cannot be named in a URL's path.
_PLAIN_AND_NOT_DOTS = r"^(\P{Cc}*[^.\p{Cc}]\P{Cc}*|\.{3,})$"
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")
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
    _as_day(at)
    return at.astimezone(UTC)


def _unless_empty(part: BaseModel | None) -> BaseModel | None:
    return part if part and any(part.__dict__.values()) else None


def _as_note(text: str) -> str:
    note = "\n".join(line.rstrip() for line in text.replace("\t", " ").strip().splitlines())
    if _CONTROL.search(note):
        raise ValueError("must not hold control characters")
    return note


def _as_day(day: date) -> date:
    if not 1900 <= day.year < 3000:
        raise ValueError("must be between the years 1900 and 2999")
    return day


_NONE_IF_BLANK = AfterValidator(lambda value: value or None)

Id = Annotated[str, _text(MAX_ID_LENGTH, key=True), BeforeValidator(_integer_as_text)]
Sku = Annotated[str, _text(MAX_ID_LENGTH, key=True, upper=True), BeforeValidator(_integer_as_text)]
Text = Annotated[str, _text(MAX_TEXT_LENGTH)]
Quantity = Annotated[int, Field(strict=True, gt=0, le=MAX_QUANTITY), BeforeValidator(_whole)]
LineNumber = Annotated[int, Field(strict=True, ge=1, le=MAX_LINES)]
Moment = Annotated[AwareDatetime, AfterValidator(_in_utc)]
Day = Annotated[date, AfterValidator(_as_day)]
Note = Annotated[str, Field(max_length=MAX_NOTE_LENGTH), AfterValidator(_as_note)]
Options = Annotated[
    dict[Text, Text],
    Field(max_length=MAX_OPTIONS),
    AfterValidator(lambda options: dict(sorted(options.items()))),
]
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
    country: _OptionalText = Field(None, description="For the books, if no address has one.")


class Address(_Model):
    name: _OptionalText = None
    company: _OptionalText = None
    line1: _OptionalText = None
    line2: _OptionalText = None
    city: _OptionalText = None
    region: _OptionalText = None
    postal_code: _OptionalText = None
    country: _OptionalText = None
    phone: _OptionalText = None


class Line(_Model):
    sku: Sku = Field("", description="Only a custom line may leave it out.")
    quantity: Quantity
    unit_price: Amount | None = Field(None, description="The catalog's price, if left out.")
    discount: _OptionalAmount = Field(None, description="An amount off the whole line.")
    name: _OptionalText = None
    options: Annotated[Options | None, _NONE_IF_BLANK] = Field(None, description="For the picker.")
    discount_share: Amount | None = Field(None, description="Its part of the order's discount.")
    share_units: Quantity | None = Field(
        None, description="Set by a revision: for how many units that part was agreed."
    )
    tax: Amount | None = Field(None, description="On the whole line. 0 says that it has none.")
    tax_percent: Amount | None = Field(None, description="20 is 20%.")
    custom: StrictBool = Field(False, description="It needs no catalog entry.")
    ships: StrictBool = Field(True, description="False for a service or a download.")


class Charge(_Model):
    kind: ChargeKind
    amount: SignedAmount = Field(description="Only a rounding may be negative.")
    discount: _OptionalAmount = None
    tax: Amount | None = None
    tax_percent: Amount | None = None
    name: _OptionalText = None

    @model_validator(mode="after")
    def _fits_the_kind(self) -> Self:
        if self.amount < 0 and self.kind != "rounding":
            raise ValueError("only a rounding may be negative; state a discount instead")
        return self


class Payment(_Model):
    method: Method
    token: _OptionalText = Field(None, description="The provider's token for a card.")
    paid: StrictBool = Field(True, description="False while a prepaid order's money is awaited.")
    paid_at: Moment | None = Field(None, description="When a prepaid order's money came.")
    gift_card: _OptionalAmount = Field(None, description="What gift cards paid of the total.")
    terms_days: Annotated[int, Field(strict=True, ge=0, le=MAX_TERMS_DAYS)] | None = None
    due_on: Day | None = Field(None, description="An invoice's due date, in place of its terms.")
    off_session: StrictBool | None = Field(
        None, description="Whether a saved card's customer is away. Inferred, if left out."
    )

    @model_validator(mode="after")
    def _fits_the_method(self) -> Self:
        if self.token and _CARD_NUMBER.fullmatch(self.token):
            raise ValueError("the token looks like a card number; send the provider's token")
        if self.method == "card" and not self.token:
            raise ValueError("a card payment needs a token")
        if not self.paid and self.method != "prepaid":
            raise ValueError("only a prepaid order can be marked as not yet paid")
        if self.paid_at and not (self.method == "prepaid" and self.paid):
            raise ValueError("only a prepaid order that is paid has a paid_at")
        if (self.due_on or self.terms_days is not None) and self.method != "invoice":
            raise ValueError("only an invoice has terms or a due date")
        if self.off_session is not None and self.method != "card":
            raise ValueError("only a card is charged off session")
        return self


Charges = Annotated[list[Charge], Field(max_length=MAX_CHARGES)]


class Order(_Model):
    id: Id
    currency: Currency
    customer: Annotated[Customer | None, AfterValidator(_unless_empty)] = None
    lines: list[Line] = Field(min_length=1, max_length=MAX_LINES, fail_fast=True)
    payment: Payment
    placed_at: Moment | None = None
    ship_to: Annotated[Address | None, AfterValidator(_unless_empty)] = None
    shipping_method: _OptionalText = None
    note: Annotated[Note | None, _NONE_IF_BLANK] = None
    reference: _OptionalText = Field(None, description="The customer's own, such as a PO number.")
    taxes_included: StrictBool = False
    discount: _OptionalAmount = Field(None, description="Off the goods, besides the lines' own.")
    shipping: _OptionalAmount = Field(None, description="Short for a charge of that kind.")
    charges: Charges = []
    tax: _OptionalAmount = Field(None, description="In all, with that of lines and charges.")
    total: Amount | None = Field(None, description="If stated, it must add up.")
    source_status: SourceStatus | None = Field(
        None, description="What the source already did with it. Such an order never ships."
    )
    replaces: Id | None = Field(None, description="The order that this one revises.")
    difference: SignedAmount | None = Field(
        None, description="Set by the revision of a sale: what is due on top, or goes back."
    )

    @model_validator(mode="after")
    def _adds_up(self) -> Self:
        if self.replaces == self.id:
            raise ValueError("an order cannot replace itself")
        currency = self.currency
        try:
            name_custom_lines(self.lines)
            if not totals.add_up_stated(self):
                for amount in filter(None, self._stated_amounts()):
                    exact_minor(amount, currency)
        except Invalid as error:
            context: dict[str, Any] = {"message": error.message}
            raise PydanticCustomError(error.code, "{message}", context) from None
        return self

    def _stated_amounts(self) -> list[Decimal | None]:
        stated = [self.discount, self.shipping, self.tax, self.total, self.payment.gift_card]
        for line in self.lines:
            stated += line.discount, line.discount_share, line.tax
        for charge in self.charges:
            stated += charge.amount, charge.discount, charge.tax
        return stated


def name_custom_lines(lines: Sequence[Line], taken: Iterable[str] = ()) -> None:
    """Give a SKU to each that has none, since shipments and credits name lines by it."""
    unusual = [(n, line) for n, line in enumerate(lines) if line.custom or not line.sku]
    used = {*taken, *(line.sku for line in lines)} if unusual else ()
    free = (sku for number in count(1) if (sku := f"CUSTOM-{number}") not in used)
    for index, line in unusual:
        if not line.custom:
            message = f"lines.{index}.sku: Field required, unless the line is marked as custom."
            raise Invalid("missing", message)
        if line.unit_price is None or not (line.name or line.sku):
            message = f"lines.{index}: A custom line needs a unit_price, and a name or a SKU."
            raise Invalid("missing", message)
        line.sku = line.sku or next(free)
