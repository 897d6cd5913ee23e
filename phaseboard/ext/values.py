"""Amounts of money, and errors as text that is safe to show and store."""

from phaseboard.contracts.currencies import decimals, from_minor, is_currency
from phaseboard.contracts.rules import as_invalid, describe, printable

__all__ = [
    "as_invalid",
    "decimals",
    "describe",
    "from_minor",
    "is_currency",
    "printable",
]
