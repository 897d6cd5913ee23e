"""The shop's choices that its agents, tools and gates go by."""

from datetime import time
from decimal import Decimal
from typing import Annotated, Literal
from zoneinfo import ZoneInfo

import tzlocal
from pydantic import Field

from phaseboard.ext.settings import Settings, from_text
from phaseboard.shop.orders.rules import VolumeDiscount, parse_limits


class TimezoneSettings(Settings):
    """All that an import's command reads, so that no other wrong setting can stop it."""

    timezone: ZoneInfo = Field(default_factory=tzlocal.get_localzone)


class Policy(TimezoneSettings):
    shipping: Annotated[Literal["auto", "warehouse"], from_text(str.lower)] = "warehouse"
    short_stock: Annotated[Literal["refuse", "wait"], from_text(str.lower)] = "refuse"
    # How long an unpaid order keeps its stock. 0 is for ever.
    unpaid_days: int = Field(14, ge=0, le=3650)
    approval_limits: Annotated[dict[str, Decimal], from_text(parse_limits)] = dict.fromkeys(
        ("USD", "EUR", "GBP"), Decimal(10_000)
    )
    cutoff: time = time(18)
    volume_discount: Annotated[VolumeDiscount | None, from_text(VolumeDiscount.parse)] = None
