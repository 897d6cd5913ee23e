"""Spreads calls over time, and bounds how many run at once, over all processes."""

from dataclasses import KW_ONLY, dataclass


@dataclass(frozen=True)
class Pace:
    """A rate that several tools and jobs share: `@tool(pace=Pace("bank", per_second=25))`."""

    name: str
    _: KW_ONLY
    per_second: float | None = None
    at_once: int | None = None
