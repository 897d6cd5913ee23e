"""A shop's settings. Each field is the variable PHASEBOARD_<FIELD>."""

import re
from datetime import time
from decimal import Decimal
from typing import Annotated, Literal
from zoneinfo import ZoneInfo

import tzlocal
from pydantic import Field, SecretStr

from phaseboard.ext.settings import Settings, from_text
from phaseboard.shop.orders.rules import VolumeDiscount, parse_limits


def _by_shop(text: str) -> dict[str, str]:
    # WooCommerce's own secrets hold commas, so only one that starts another NAME= separates.
    pairs = [part.strip().partition("=") for part in re.split(r",(?=\s*[\w.-]+=)", text)]
    secrets = {name: secret for name, _, secret in pairs if re.fullmatch(r"[\w.-]{1,64}", name)}
    if len(secrets) < len(pairs) or not all(len(secret) >= 16 for secret in secrets.values()):
        raise ValueError("write it as NAME=SECRET,NAME=SECRET, with 16 characters or more a secret")
    return secrets


class TimezoneSettings(Settings):
    """All that an import's command reads, so that no other wrong setting can stop it."""

    timezone: ZoneInfo = Field(default_factory=tzlocal.get_localzone)


class ShopSettings(TimezoneSettings):
    shipping: Annotated[Literal["auto", "warehouse"], from_text(str.lower)] = "warehouse"
    short_stock: Annotated[Literal["refuse", "wait"], from_text(str.lower)] = "refuse"
    # How long an unpaid order keeps its stock. 0 is for ever.
    unpaid_days: int = Field(14, ge=0, le=3650)
    # The terms of an invoice that states none.
    invoice_days: int = Field(30, ge=0, le=730)
    approval_limits: Annotated[dict[str, Decimal], from_text(parse_limits)] = dict.fromkeys(
        ("USD", "EUR", "GBP"), Decimal(10_000)
    )
    cutoff: time = time(18)
    volume_discount: Annotated[VolumeDiscount | None, from_text(VolumeDiscount.parse)] = None
    # With none, a card order is refused at intake.
    payments: Annotated[Literal["sandbox", "stripe"] | None, from_text(str.lower)] = None
    stripe_key: SecretStr | None = None
    stripe_signing_secret: SecretStr | None = None
    stripe_url: str | None = None  # of a stand-in for Stripe's API
    # The calls a second that Stripe allows this shop: in all, by default as the key's mode has it,
    # and to each endpoint. Too high, and calls are refused. Too low, and orders wait.
    stripe_per_second: int | None = Field(None, ge=1, le=1_000_000)
    stripe_endpoint_per_second: int = Field(25, ge=1, le=1_000_000)
    # The secret that signs each web shop's webhooks, by the name that its order ids start with.
    shopify_secrets: Annotated[dict[str, SecretStr], from_text(_by_shop)] = Field({})
    woocommerce_secrets: Annotated[dict[str, SecretStr], from_text(_by_shop)] = Field({})
    # 0 switches it off. Each run reads every ledger and asks the provider about its payments.
    reconcile_hours: float = Field(24, ge=0, le=10_000)
    # Models for drafts and questions, with commas between. The later ones are fallbacks.
    model: str = ""
    # The server of the "local:" models, and its key.
    model_url: str | None = None
    model_key: SecretStr | None = None
    model_per_minute: float | None = None
    model_at_once: int | None = None
    # With "auto", a draft that raises no doubt needs no person.
    drafts: Annotated[Literal["confirm", "auto"], from_text(str.lower)] = "confirm"

    @property
    def stripe_is_live(self) -> bool:
        return bool(self.stripe_key and "_live_" in self.stripe_key.get_secret_value())
