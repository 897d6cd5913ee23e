"""What phaseboard needs of a payment provider.

Each method raises Outage when the outcome is unknown, which is then looked up and never guessed.
"""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Literal

State = Literal["prepared", "needs_customer", "processing", "succeeded", "declined", "voided"]
# An inquiry has taken no money yet. While a dispute is open, its payment cannot be refunded.
Dispute = Literal["inquiry", "open", "won", "lost"]


@dataclass(frozen=True)
class Intent:
    """A payment as the provider sees it. Amounts are in ISO 4217 minor units."""

    id: str
    state: State
    amount_minor: int
    currency: str
    refunded_minor: int = 0  # pending refunds count, and failed ones do not
    message: str = ""
    order_id: str = ""  # empty unless this installation prepared it
    dispute: Dispute | None = None
    disputed_minor: int = 0  # what open and lost disputes have taken back

    @property
    def charged_minor(self) -> int:
        return self.amount_minor if self.state == "succeeded" else 0


def is_saved(token: str) -> bool:
    """A saved card, named as CUSTOMER/METHOD, can be charged again. Any other token serves once."""
    return "/" in token


class Provider(ABC):
    @abstractmethod
    async def prepare(self, key: str, order_id: str, amount_minor: int, currency: str) -> Intent:
        """Create a payment that moves no money yet."""

    @abstractmethod
    async def confirm(self, intent_id: str, token: str, key: str, away: bool = False) -> Intent:
        """Try to take the money. A decline is a state, not an error.

        A customer who is `away` cannot answer a challenge.
        """

    @abstractmethod
    async def void(self, intent_id: str) -> Intent:
        """Stop a payment if it can still be stopped, and say how it stands either way."""

    @abstractmethod
    async def refund(self, intent_id: str, amount_minor: int, key: str) -> Intent:
        """Give money back, once per key. After Refused none has gone back, and the key is free."""

    @abstractmethod
    async def look_up(self, intent_id: str) -> Intent:
        """Raises NotFound if the provider has no such payment."""

    @abstractmethod
    async def find(self, order_id: str) -> list[Intent]:
        """Every payment prepared for the order, whether or not our own ledger knows of it."""

    @abstractmethod
    def charges(self, since_ms: int) -> AsyncIterator[list[Intent]]:
        """Pages of this installation's payments that succeeded. Refunds may be left out."""
