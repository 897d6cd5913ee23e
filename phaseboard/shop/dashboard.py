"""The shop's parts of the dashboard's own pages."""

from typing import Any


def parts(settings: Any) -> list[Any]:
    return []
