"""The shop's tables and their migrations."""

from typing import Any


def parts(settings: Any) -> list[Any]:
    return []
