"""An App's own settings."""

from phaseboard.contracts.settings import from_text

__all__ = [
    "from_text",
]
