"""What a source states beyond its totals. None of it is worth refusing an order for."""

from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError, WrapValidator

from phaseboard.ext.values import from_minor
from phaseboard.shop.orders.model import MAX_NOTE_LENGTH, MAX_OPTIONS, MAX_TEXT_LENGTH, Order
from phaseboard.shop.orders.money import MAX_PLACES
from phaseboard.shop.storefronts.statuses import one_line

Fields = dict[str, Any]
T = TypeVar("T")


def short(text: str) -> str:
    return one_line(text)[:MAX_TEXT_LENGTH]


def note(text: str) -> str:
    return "\n".join(map(one_line, text.splitlines()))[:MAX_NOTE_LENGTH]


def _or_none(value: object, check: Any) -> Any:
    try:
        return check(value)
    except ValidationError:
        return None


def _number_as_text(value: object) -> object:
    return str(value) if type(value) in (int, float, Decimal) else value


# None where an app or a plugin has put something else there.
Maybe = Annotated[T | None, WrapValidator(_or_none)]
AnyText = Annotated[str, BeforeValidator(_number_as_text)]
ShortText = Annotated[AnyText, AfterValidator(short)]
NoteText = Annotated[AnyText, AfterValidator(note)]
Rate = Annotated[Decimal, Field(ge=0, lt=1000)]


def joined(texts: Iterable[str | None]) -> str:
    return short(", ".join(dict.fromkeys(filter(None, texts))))


def options(pairs: Iterable[tuple[str | None, str | None]]) -> dict[str, str]:
    """Both shops hide a name that starts with "_". A name that repeats has all its values."""
    values: dict[str, list[str]] = {}
    for name, value in pairs:
        if name and value and not name.startswith("_"):
            values.setdefault(name, []).append(value)
    return {name: joined(values[name]) for name in list(values)[:MAX_OPTIONS]}


def percent(exact: Decimal) -> Decimal:
    return round(exact, MAX_PLACES)


def is_rounding(amount: Decimal, parts: int, currency: str) -> bool:
    """Parts that were each rounded can miss their sum by a unit apiece."""
    return abs(amount) <= from_minor(parts, currency)


def refined(order: Order, lines: Sequence[Mapping[str, Any]] = (), **changes: Any) -> Order | None:
    """The order with these changes to each line and to itself, or None if they do not add up."""
    if any(lines):
        changes["lines"] = [vars(old) | dict(n) for old, n in zip(order.lines, lines, strict=True)]
    if not changes:
        return order
    try:
        return Order.model_validate(vars(order) | changes)
    except ValidationError:
        return None
