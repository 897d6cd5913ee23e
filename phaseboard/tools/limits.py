"""Limits on what calls may spend, which hold across cases, processes and calls made at once."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from datetime import timedelta
from decimal import Decimal
from typing import Any

from phaseboard.phases.case import Case


@dataclass(frozen=True)
class Limit:
    """How much agents may spend without a person. A tool uses it through `@tool.spends`.

        DAILY = Limit("refunds", at_most=100_000, per=customer_of, window=timedelta(days=1))

    `per(case)` gives whose limit it is, and without it there is one for all. Without `window` it
    never resets.
    """

    name: str
    _: KW_ONLY
    at_most: Decimal | int
    per: Callable[[Case[Any, Any]], object] | None = None
    window: timedelta | None = None
