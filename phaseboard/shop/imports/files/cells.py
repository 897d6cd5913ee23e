"""Text, numbers and dates as people and spreadsheets write them."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime, timedelta, tzinfo
from decimal import Context, Decimal
from functools import lru_cache

from phaseboard import Invalid
from phaseboard.shop.orders.money import FLOAT_DIGITS
from phaseboard.shop.storefronts.statuses import one_line

_remembered = lru_cache(maxsize=16384)

# A spreadsheet would run the first kind as a formula, and drop digits from the others.
_NEEDS_QUOTE = re.compile(r"(?!-[\d.,]+\Z)\s*[=+\-@]|[\t\r]|0\d+\Z|\d{12,}\Z")
_QUOTED = re.compile(r"'+[\s=+\-@\d]")
_NOTHING = frozenset({"null", "\\n", "nan", "n/a", "#n/a", "none", "-"})
_YES = frozenset({"true", "yes", "y", "1", "1.0", "x", "wahr", "ja", "vrai", "oui"})
_NO = frozenset({"false", "no", "n", "0", "0.0", "falsch", "nein", "faux", "non"})

_UNIT = r"\s*([$€£¥₹%]|[A-Z]{3})?\s*"
_DECORATED = re.compile(rf"([-+(]?){_UNIT}(-?)([\d.,' ]*\d[.,]?(?:[eE][-+]?\d\d?)?){_UNIT}([-)]?)")
_SYMBOLS = {"€": ("EUR",), "£": ("GBP",), "¥": ("JPY", "CNY"), "₹": ("INR",)}
_DIGITS = {
    mark: re.compile(rf"(\d*|[1-9]\d{{0,2}}([{other}' ]\d\d\d?)*[{other}' ]\d{{3}})(\{mark}\d*)?")
    for mark, other in (".,", ",.")
}

_CLOCK = r"(?:,?[ T]+(\d\d?):(\d\d)(?::(\d\d)(\.\d+)?)? ?([AP]M)? ?(Z|UTC|GMT|[-+]\d\d:?\d\d)?)?"
_DATE = re.compile(rf"(.+?){_CLOCK}", re.IGNORECASE)
_DAY_AND_MONTH = re.compile(r"(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4}|\d\d)\b")
_DAY_FORMATS = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y")
_SERIAL_DAY = re.compile(r"\d{5}([.,]\d+)?")
_SPREADSHEET_EPOCH = datetime(1899, 12, 30)


def bad(message: str) -> Invalid:
    return Invalid("invalid_value", message)


def escape(cell: str) -> str:
    """The cell as text that a spreadsheet leaves alone. `unescape` undoes it."""
    return f"'{cell}" if _NEEDS_QUOTE.match(cell) or _QUOTED.match(cell) else cell


def unescape(cell: str) -> str:
    if _QUOTED.match(cell):
        return cell[1:]
    return cell[2:-1] if cell.startswith('="') and cell.endswith('"') else cell


def tidy(cell: str) -> str:
    """The cell on one line, or "" if it is empty."""
    is_plain = cell.isascii() and cell.isprintable() and cell[:1] not in "'="
    text = cell.strip() if is_plain else cell and _tidy(cell)
    return "" if text in ("NULL", "null", "\\N") else text


@_remembered
def _tidy(cell: str) -> str:
    return one_line(unescape(cell))


def is_nothing(text: str) -> bool:
    """Whether this is how some program spells an empty cell."""
    return text.lower() in _NOTHING


def identifier(text: str, *, counted: bool = True) -> str:
    """An id that went through a spreadsheet. If ids are `counted`, 17850.0 is 17850."""
    if "." not in text and "," not in text and "+" not in text:
        return text
    if re.fullmatch(r"\d([.,]\d+)?[eE]\+\d+", text):
        raise bad(f"A spreadsheet has cut the id {text} short. Format its column as text.")
    return re.sub(r"^(\d+)[.,]00?$", r"\1", text) if counted else text


def sku(record: Mapping[str, str]) -> str:
    if "sku" in record:
        return identifier(record["sku"], counted=False)
    if "product_id" in record:
        return identifier(record["product_id"])
    raise bad("The row has no SKU or product id.")


def flag(text: str, field: str) -> bool:
    if text.lower() not in _YES and text.lower() not in _NO:
        raise bad(f"{field} is {text!r}, which is neither yes nor no.")
    return text.lower() in _YES


def happened(text: str | None, field: str) -> bool:
    """Whether a cell that holds a date, or yes or no, says that something took place."""
    if not text or is_nothing(text) or text.startswith("0000-00-00"):
        return False
    return bool(re.search(r"\d\d", text)) or flag(text, field)


@_remembered
def readings(text: str) -> tuple[dict[str, Decimal], str | None]:
    """The number under each decimal mark that makes sense of it, and its currency or % sign."""
    plain = text.replace("\N{MINUS SIGN}", "-").replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    match = _DECORATED.fullmatch(plain) if len(text) < 64 else None
    if not match or (match[1] == "(") != (match[6] == ")"):
        return {}, None
    sign = "-" if match[1] in ("-", "(") or match[3] or match[6] else ""
    digits, _, exponent = match[4].lower().partition("e")
    values = {}
    for mark, pattern in _DIGITS.items():
        if pattern.fullmatch(digits):
            bare = re.sub(rf"[^\d{mark}]", "", digits).replace(mark, ".")
            value = Decimal(f"{sign}{bare}E{exponent or 0}")
            # 2.5499999999999998 is how a program prints the float 2.55.
            noisy = len(bare.partition(".")[2]) > 8
            values[mark] = Context(prec=FLOAT_DIGITS).normalize(value) if noisy else value
    return values, match[2] or match[5]


def number(text: str, field: str, mark: str | None, unit: str | None = None) -> Decimal:
    """`mark` decides only what could be read both ways. `unit` is the sign it may carry."""
    values, sign = readings(text)
    if not values:
        raise bad(f"{field} is {text!r}, which is not a number.")
    if sign and not is_sign_of(sign, unit):
        raise bad(f"{field} is {text!r}, but should be {f'in {unit}' if unit else 'a number'}.")
    return values[mark] if mark in values else next(iter(values.values()))


def is_sign_of(sign: str, unit: str | None) -> bool:
    if sign == "$":
        return unit not in (None, "%") and not any(unit in codes for codes in _SYMBOLS.values())
    return unit in _SYMBOLS.get(sign, (sign,))


@_remembered
def whole_number(text: str, field: str, mark: str | None) -> int:
    value = number(text, field, mark)
    if value != value.to_integral_value():
        raise bad(f"{field} is {text!r}, which is not a whole number.")
    return int(value)


def date_orders(text: str) -> set[str] | None:
    """The orders of day and month that fit a date, or None if it makes no difference."""
    match = _DAY_AND_MONTH.match(text)
    if not match or int(match[1]) == int(match[3]):
        return None
    fits = {"dmy": int(match[3]) <= 12, "mdy": int(match[1]) <= 12 and match[2] != "."}
    return {order for order, fit in fits.items() if fit}


@_remembered
def moment(text: str, field: str, order: str | None, timezone: tzinfo) -> datetime:
    try:
        at = _moment(text, order)
    except (ValueError, OverflowError):
        raise bad(f"{field} is {text!r}, which is not a date such as 2026-01-31 14:30.") from None
    return at if at.tzinfo else at.replace(tzinfo=timezone)


def _moment(text: str, order: str | None) -> datetime:
    if _SERIAL_DAY.fullmatch(text):
        return _SPREADSHEET_EPOCH + timedelta(seconds=round(float(text.replace(",", ".")) * 86400))
    with suppress(ValueError):
        return datetime.fromisoformat(text)
    match = _DATE.fullmatch(text) if len(text) < 64 else None
    if not match:
        raise ValueError(text)
    day, hour, minute, second, fraction, half, zone = match.groups("")
    hours = int(hour or 0)
    if half:
        hours = hours % 12 + (12 if half.upper() == "PM" else 0)
    clock = f"{hours:02}:{minute or '00'}:{second or '00'}{fraction}"
    offset = "Z" if zone.isalpha() else zone
    return datetime.fromisoformat(f"{_day(day, order):%Y-%m-%d}T{clock}{offset}")


def _day(text: str, order: str | None) -> datetime:
    words = " ".join(re.split(r"[-/., ]+", text))
    if match := _DAY_AND_MONTH.fullmatch(text):
        fits = date_orders(text) or {"dmy"}
        first = "%m %d" if fits == {"mdy"} or (order == "mdy" and order in fits) else "%d %m"
        return datetime.strptime(words, f"{first} {'%Y' if len(match[4]) == 4 else '%y'}")
    for form in _DAY_FORMATS:
        with suppress(ValueError):
            return datetime.strptime(words, form)
    raise ValueError(text)
