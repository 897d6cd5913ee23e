"""How a value is checked once, stored as JSON, and read again unchanged."""

from typing import Any, Generic, TypeVar

from pydantic import TypeAdapter
from pydantic_core import to_json

T = TypeVar("T")


class Codec(Generic[T]):
    """The way in and out of storage for the values of one type."""

    def __init__(self, kind: Any) -> None:
        self.adapter: TypeAdapter[T] = TypeAdapter(kind)

    def check(self, given: object) -> T:
        """A private copy of what was given, validated once. Raises ValueError."""
        return self.adapter.validate_json(to_json(given, round_trip=True))

    def dump(self, value: T) -> str:
        """The JSON to store."""
        return self.adapter.dump_json(value, by_alias=True, round_trip=True).decode()

    def load(self, text: str | bytes) -> T:
        """The value that was dumped."""
        return self.adapter.validate_json(text)
