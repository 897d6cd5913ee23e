"""Names the slips in a declaration that a type checker would, for those who run none."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from pydantic import BaseModel

from phaseboard.contracts.errors import Misconfigured


@dataclass(frozen=True)
class Declaration:
    """Each check lets None pass, as the value of an option that was left out."""

    owner: str

    def one(self, kind: Any, what: str, **options: object) -> None:
        for option, value in options.items():
            if not (value is None or isinstance(value, kind)):
                raise self._wrong(option, what, value)

    def many(self, kind: Any, what: str, **options: object) -> None:
        for option, values in options.items():
            if isinstance(values, str) or not isinstance(values, Collection):
                raise self._wrong(option, f"a list of {what}", values)
            for value in values:
                if not isinstance(value, kind):
                    raise self._wrong(option, f"{what} only", value)

    def durations(self, **options: object) -> None:
        self.one(timedelta, "a timedelta", **options)

    def models(self, **options: object) -> None:
        self.one(type(BaseModel), "a pydantic model's class", **options)

    def _wrong(self, option: str, what: str, value: object) -> Misconfigured:
        name = getattr(value, "__name__", None) or getattr(value, "name", None)
        kind = "class" if isinstance(value, type) else type(value).__name__
        found = f"the {kind} {name or value!r:.60}"
        return Misconfigured("invalid_app", f"{self.owner}: {option} must be {what}, not {found}.")
