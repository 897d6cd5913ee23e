"""An App's own settings."""

from phaseboard.contracts.settings import Settings, comma_list, from_text

__all__ = [
    "Settings",
    "comma_list",
    "from_text",
]
