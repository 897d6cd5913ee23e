"""The shop's kinds of job, and the events that it sends as webhooks."""

from typing import Any


def parts(settings: Any) -> list[Any]:
    return []
