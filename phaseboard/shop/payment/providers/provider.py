"""What phaseboard needs of a payment provider.

Each method raises Outage when the outcome is unknown, which is then looked up and never guessed.
"""

from abc import ABC, abstractmethod
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, Literal

from phaseboard import Call
from phaseboard.ext.sql import Page

State = Literal["prepared", "needs_customer", "processing", "succeeded", "declined", "voided"]
# An inquiry has taken no money yet. While a dispute is open, its payment cannot be refunded.
Dispute = Literal["inquiry", "open", "won", "lost"]
# Each has a line of its own, so that a backlog of one does not hold up the other.
Work = Literal["charges", "refunds"]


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
    # What open and lost disputes have taken back. It may be more than was charged.
    disputed_minor: int = 0

    @property
    def charged_minor(self) -> int:
        return self.amount_minor if self.state == "succeeded" else 0


def is_saved(token: str) -> bool:
    """A saved card, named as CUSTOMER/METHOD, can be charged again. Any other token serves once."""
    return "/" in token


class Provider(ABC):
    def turn(self, call: Call[Any], work: Work) -> AbstractAsyncContextManager[None]:
        """A tool makes its calls inside this. It raises Wait while too many others are at work."""
        return nullcontext()

    @abstractmethod
    async def prepare(
        self, key: str, order_id: str, amount_minor: int, currency: str, token: str = ""
    ) -> Intent:
        """Create a payment that moves no money yet. Naming its `token` may save a call later."""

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
        """Give money back, once per key. After Refused none has gone back, and the key is free.

        The refusal's code is `disputed` where a dispute is the cause.
        """

    @abstractmethod
    async def look_up(self, intent_id: str) -> Intent:
        """Raises NotFound if the provider has no such payment."""

    @abstractmethod
    async def find(self, order_id: str) -> list[Intent]:
        """Every payment prepared for the order, whether or not our own ledger knows of it."""

    @abstractmethod
    async def payments(self, since_ms: int, cursor: str | None) -> Page[Intent]:
        """This installation's payments, as `look_up` has them. Older ones may be among them."""
