"""A month, as people name it."""

import calendar
import re
from datetime import date

from phaseboard import Invalid


def days_of(month: str) -> tuple[date, date]:
    """Its first and its last."""
    if not re.fullmatch(r"(19|2[0-9])[0-9]{2}-(0[1-9]|1[0-2])", month):
        raise Invalid("invalid_month", f"Write a month like 2026-03, not {month[:20]!r}.")
    first = date.fromisoformat(f"{month}-01")
    return first, first.replace(day=calendar.monthrange(first.year, first.month)[1])
