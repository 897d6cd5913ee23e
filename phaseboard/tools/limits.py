"""Limits on what calls may spend, which hold across cases, processes and calls made at once."""

from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass
from datetime import timedelta
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from phaseboard.contracts.declarations import Declaration
from phaseboard.contracts.errors import Misconfigured
from phaseboard.phases.case import Case
from phaseboard.tools.pacing import Pace

if TYPE_CHECKING:
    from phaseboard.tools.tool import Tool

# Sums are exact, so an amount such as 1e999999999 would fill the memory with digits.
MAX_DIGITS = 100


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

    def __post_init__(self) -> None:
        declaration = Declaration(f"The limit {self.name!r}")
        declaration.one(Callable, "a function of the case", per=self.per)
        declaration.durations(window=self.window)
        if not (isinstance(self.name, str) and self.name and self.name.isprintable()):
            problem = "its name must be one line of text"
        elif as_amount(self.at_most) is None:
            problem = f"at_most must be an int or a Decimal of 0 or more, not {self.at_most!r}"
        elif self.window is not None and self.window < timedelta(milliseconds=1):
            problem = "window must be longer than zero"
        else:
            return
        raise Misconfigured("invalid_app", f"{declaration.owner}: {problem}.")


def as_amount(value: object) -> Decimal | None:
    """A number that can be spent, as a Decimal, or None if `value` is no such number."""
    if isinstance(value, bool) or not isinstance(value, int | float | Decimal):
        return None
    amount = Decimal(str(value) if isinstance(value, float) else value)
    if not amount.is_finite() or amount < 0:
        return None
    places = max(amount.adjusted(), -int(amount.as_tuple().exponent))
    return amount if places <= MAX_DIGITS else None


def problems(tools: Iterable["Tool[Any, Any]"]) -> list[str]:
    """Each name that stands for two different limits, or for two different paces."""
    first: dict[tuple[str, str], tuple[Limit | Pace, str]] = {}
    found = []
    for tool in tools:
        shared: list[Limit | Pace] = [limit for limit, _ in tool.spendings]
        for each in [*shared, tool.pace] if tool.pace else shared:
            kind = "limit" if isinstance(each, Limit) else "pace"
            other, user = first.setdefault((kind, each.name), (each, tool.name))
            if other != each:
                found.append(
                    f"The tools '{user}' and '{tool.name}' have different {kind}s named "
                    f"'{each.name}'. Give them the same one, or rename one."
                )
    return found
