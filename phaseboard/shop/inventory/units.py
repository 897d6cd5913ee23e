"""Quantities by SKU, as requests state them, as ledgers keep them and as answers show them."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from phaseboard.client import Goods
from phaseboard.shop.orders.model import MAX_LINES, Quantity, Sku

Units = dict[str, int]


class Parcel(BaseModel):
    model_config = ConfigDict(extra="forbid")

    sku: Sku
    quantity: Quantity


Parcels = Annotated[list[Parcel], Field(min_length=1, max_length=MAX_LINES)]


def units_in(parcels: Sequence[Parcel] | None) -> Units:
    units: Units = {}
    for parcel in parcels or ():
        units[parcel.sku] = units.get(parcel.sku, 0) + parcel.quantity
    return units


def add_up(parts: Iterable[Units]) -> Counter[str]:
    units = Counter[str]()
    for part in parts:
        units.update(part)
    return units


def as_lines(units: Units) -> list[Goods]:
    return [{"sku": sku, "quantity": quantity} for sku, quantity in units.items()]
