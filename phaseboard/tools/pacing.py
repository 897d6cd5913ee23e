"""A pace: how fast calls may start, and how many may run at once. `pacer.py` keeps to it."""

import math
from dataclasses import KW_ONLY, dataclass

from phaseboard.contracts.declarations import Declaration
from phaseboard.contracts.errors import Misconfigured


@dataclass(frozen=True)
class Pace:
    """A rate that several tools and jobs share: `@tool(pace=Pace("bank", per_second=25))`.

    Over all processes, `per_second` calls start in a second, and `at_once` run at the same time.
    """

    name: str
    _: KW_ONLY
    per_second: float | None = None
    at_once: int | None = None

    def __post_init__(self) -> None:
        declaration = Declaration(f"The pace {self.name!r}")
        declaration.one(int | float, "a number", per_second=self.per_second)
        declaration.one(int, "a whole number", at_once=self.at_once)
        given = [number for number in (self.per_second, self.at_once) if number is not None]
        if not (isinstance(self.name, str) and self.name and self.name.isprintable()):
            problem = "its name must be one line of text"
        elif not given:
            problem = "it needs per_second, at_once or both"
        elif not all(0 < number < math.inf for number in given):
            problem = "per_second and at_once must be finite, and more than zero"
        else:
            return
        raise Misconfigured("invalid_app", f"{declaration.owner}: {problem}.")
