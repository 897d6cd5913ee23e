"""The shop's fixed rules, which no agent or model may decide."""

import re
from collections.abc import Container, Mapping
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta, tzinfo
from decimal import Decimal
from typing import Self

from phaseboard import Invalid
from phaseboard.ext.values import decimals, from_minor
from phaseboard.shop.orders.money import describe_amount, to_minor

_NUMBER = r"\s*([0-9]{1,15}(?:\.[0-9]{1,6})?)\s*"
_SATURDAY = 5


@dataclass(frozen=True, slots=True)
class VolumeDiscount:
    """A percentage off goods at catalog prices, once they come to more than a threshold."""

    percent: Decimal
    above: Decimal

    @classmethod
    def parse(cls, text: str) -> Self:
        match = re.fullmatch(rf"{_NUMBER}%\s*>{_NUMBER}", text)
        if not match or not 0 < Decimal(match[1]) < 100:
            raise Invalid(
                "invalid_setting",
                f"{text!r} is not a volume discount. Write it like 10%>1000, "
                "with a percentage between 0 and 100.",
            )
        return cls(Decimal(match[1]), Decimal(match[2]))

    def off_minor(self, goods_minor: int, currency: str) -> int:
        goods = from_minor(goods_minor, currency)
        return to_minor(goods * self.percent / 100, currency) if goods > self.above else 0

    def __str__(self) -> str:
        return f"{self.percent}%>{self.above}"


def add_working_days(day: date, days: int, closed: Container[date] = ()) -> date:
    """Count Mondays to Fridays, skipping `closed`, such as `holidays.country_holidays("GB")`."""
    step = timedelta(days=1 if days > 0 else -1)
    for _ in range(abs(days)):
        day += step
        while not _is_working_day(day, closed):
            day += step
    return day


def dispatch_date(
    at: datetime, timezone: tzinfo, cutoff: time, closed: Container[date] = ()
) -> date:
    """The same working day up to the cut-off, by the shop's clock, and otherwise the next."""
    local = at.astimezone(timezone)
    if local.time() <= cutoff and _is_working_day(local.date(), closed):
        return local.date()
    return add_working_days(local.date(), 1, closed)


def _is_working_day(day: date, closed: Container[date]) -> bool:
    return day.weekday() < _SATURDAY and day not in closed


def parse_limits(text: str) -> dict[str, Decimal]:
    """Read approval limits such as "USD=10000,EUR=10000"."""
    limits = {}
    for part in filter(str.strip, text.split(",")):
        match = re.fullmatch(rf"\s*([A-Z]{{3}})\s*={_NUMBER}", part.upper())
        if not match or match[1] in limits:
            raise Invalid(
                "invalid_setting",
                f"{text!r} is not a list of limits. Write it like USD=10000,EUR=10000, "
                "with each currency once and no thousands separators.",
            )
        decimals(match[1])
        limits[match[1]] = Decimal(match[2])
    return limits


def needs_approval(total_minor: int, currency: str, limits: Mapping[str, Decimal]) -> str | None:
    """Why a person must approve this amount, or None if nobody need."""
    limit = limits.get(currency)
    if total_minor <= 0 or (limit is not None and from_minor(total_minor, currency) <= limit):
        return None
    amount = describe_amount(total_minor, currency)
    if limit is None:
        return f"{amount} is owed, and no approval limit is set for {currency}."
    return f"{amount} is above the approval limit of {limit:f} {currency}."
