"""How numbers, times, addresses and a workflow's own data are written on a page."""

import json
from contextlib import suppress
from datetime import date, datetime, tzinfo
from decimal import Decimal
from typing import Any
from urllib.parse import quote, urlencode

import msgspec

from phaseboard.blackboard.records import CaseKey
from phaseboard.contracts.currencies import from_minor
from phaseboard.contracts.errors import Invalid
from phaseboard.contracts.plurals import counted
from phaseboard.contracts.sealing import masked

# A value longer than the first is folded away, and one longer than the second is cut.
SHORT_CHARACTERS = 160
SHOWN_CHARACTERS = 100_000
SHOWN_FACTS = 12


def url(*segments: object, **query: object) -> str:
    """An address, without empty parameters: `url("claims", "a/1", q="")` is "/claims/a%2F1"."""
    given = urlencode({name: value for name, value in query.items() if value})
    return "/" + "/".join(quote(str(each), safe="") for each in segments) + (given and f"?{given}")


def case_url(key: str) -> str:
    """The address of a case's page: `case_url(case.key)`."""
    return url("cases", *CaseKey.parse(key))


def words(name: object) -> str:
    text = str(name).replace("_", " ")
    return text[:1].upper() + text[1:]


def awaited(on: str) -> str:
    """What a case waits for. The engine's own words would say little."""
    return {"call": "a call to end", "pace": "its turn", "restart": "a restart"}.get(on, on)


def number(value: int) -> str:
    return f"{value:,}"


def compact(value: float) -> str:
    """At most five characters or so, for the diagram."""
    for size, suffix in ((10**9, "B"), (10**6, "M"), (10**3, "k")):
        if value >= max(size * 0.9995, 10_000):
            return f"{value / size:.3g}{suffix}"
    return f"{value:,.0f}"


def duration(ms: float) -> str:
    for size, unit in ((86_400_000, "d"), (3_600_000, "h"), (60_000, "min"), (1000, "s")):
        if ms >= size:
            return f"{ms / size:.{int(ms < 10 * size)}f}".removesuffix(".0") + f" {unit}"
    return f"{max(ms, 0):.0f} ms"


def amount(text: str | None) -> str:
    """A case's amount, such as "1200.50 GBP", with its thousands apart."""
    value, _, unit = (text or "").partition(" ")
    return f"{Decimal(value):,f} {unit}".strip() if value else ""


def unit(text: str | None) -> str | None:
    """That of a case's amount, such as "GBP"."""
    return (text or "").partition(" ")[2] or None


def money(minor: int, currency: str) -> str:
    return f"{from_minor(minor, currency):,f} {currency}"


def reason(stored: str | None) -> str:
    return str(json.loads(stored)["message"]) if stored else ""


def moment(at: int | str, zone: tzinfo) -> datetime:
    """From milliseconds or ISO 8601."""
    if isinstance(at, str):
        return datetime.fromisoformat(at).astimezone(zone)
    return datetime.fromtimestamp(at / 1000, zone)


def as_date(text: str) -> date | None:
    """A date field's value, as in `as_date(visit.asked("from"))`: None if blank, or Invalid."""
    if not text:
        return None
    with suppress(ValueError):
        if 1900 <= (day := date.fromisoformat(text)).year < 3000:
            return day
    raise Invalid("invalid_date", f"{text!r} is not a date such as 2031-12-24.")


def decoded(text: str | None) -> object:
    """Stored JSON, or the text itself if it is damaged: an unreadable case must still be seen."""
    try:
        return msgspec.json.decode(shown := masked(text or "null"))
    except msgspec.DecodeError:
        return shown


def pretty(value: object) -> str:
    text = json.dumps(value, indent=2, ensure_ascii=False, default=str)
    return text if len(text) <= SHOWN_CHARACTERS else f"{text[:SHOWN_CHARACTERS]}\n…"


def facts(value: object, currency: str | None = None) -> list[tuple[str, str, str | None]]:
    """Any JSON as rows of a name, a short text and, where that leaves something out, the whole."""
    if value in (None, {}):
        return []
    if not isinstance(value, dict) or len(value) > SHOWN_FACTS:
        return [("value", *_short(value))]
    currency = value.get("currency", currency)
    found: list[tuple[str, str, str | None]] = []
    for name, each in value.items():
        if name.endswith("_minor") and (amounts := _as_money(each, currency)):
            found.append((name.removesuffix("_minor"), *_short(amounts)))
        elif name == "reason" and isinstance(each, dict) and each.keys() == {"code", "message"}:
            found.append((name, *_short(each["message"])))
        elif each is not None:
            found.append((name, *_short(each)))
    return found


def _as_money(minor: object, currency: object) -> list[str] | None:
    amounts: list[Any] = minor if isinstance(minor, list) else [minor]
    if isinstance(currency, str) and all(type(each) is int for each in amounts):
        with suppress(Invalid):  # a workflow's unit need not be a currency
            return [money(each, currency) for each in amounts]
    return None


def _short(value: Any) -> tuple[str, str | None]:
    if isinstance(value, dict | list):
        parts = value.values() if isinstance(value, dict) else value
        if len(value) <= SHOWN_FACTS and not any(isinstance(each, dict | list) for each in parts):
            names = (f"{name}: " if parts is not value else "" for name in value)
            text = ", ".join(map(str.__add__, names, map(_plain, parts))) or "none"
            if len(text) <= SHORT_CHARACTERS:
                return text, None
        return counted(len(value), "item" if parts is value else "field"), pretty(value)
    text = _plain(value)
    if len(text) <= 4 * SHORT_CHARACTERS:
        return text, None
    return f"{text[:SHORT_CHARACTERS]}…", text[:SHOWN_CHARACTERS]


def _plain(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, default=str)
