"""Whether a count of stock may be taken, and what the ledger keeps of one that is."""

import secrets
from collections import Counter
from collections.abc import Mapping
from datetime import datetime

import msgspec
import sqlalchemy as sa

from phaseboard import Conflict
from phaseboard.shop.inventory.ledger import Warehouse
from phaseboard.shop.inventory.tables import ProductRow, movements

MAX_STOCK = 10**12
# Movements are not indexed by SKU, so each batch with old counts reads up to this many under its
# locks. Too few, and the unchanged counts of a busy shop's export are refused as stale.
LOOK_BACK = 20_000


class CountNote(msgspec.Struct, gc=False):
    """The `note` of a count's movement, as JSON. Not every stored count has one."""

    as_of_ms: int
    was: int  # what was on hand just before


def read_note(kind: str, note: str | None) -> CountNote | None:
    return msgspec.json.decode(note, type=CountNote) if kind == "count" and note else None


def in_ms(at: datetime) -> int:
    return round(at.timestamp() * 1000)


def check_count(
    product: ProductRow, on_hand: int, at: datetime | None, force: bool, now_ms: int
) -> CountNote:
    """The note for a count that may be taken. One that is forced past a movement is as of now."""
    as_of_ms = max(now_ms, product.moved_ms)
    if at and in_ms(at) >= product.moved_ms:
        as_of_ms = min(as_of_ms, in_ms(at))
    elif at and not force:
        raise Conflict(
            "stale",
            f"The count of {product.sku} is older than its last movement, so {product.on_hand} "
            "stay on hand. Count again, or force it.",
        )
    require_room(product, on_hand)
    return CountNote(as_of_ms, product.on_hand)


def take_count(warehouse: Warehouse, sku: str, on_hand: int, note: CountNote) -> None:
    text = msgspec.json.encode(note).decode()
    warehouse.move("count", secrets.token_hex(8), {sku: (on_hand - note.was, 0)}, note=text)
    warehouse.products.rows[sku].moved_ms = note.as_of_ms


def require_room(product: ProductRow, on_hand: int) -> None:
    if on_hand < product.reserved:
        raise Conflict(
            "below_reserved",
            f"{product.sku} cannot go to {on_hand} on hand while orders hold "
            f"{product.reserved}." + (" Cancel some first." if on_hand >= 0 else ""),
        )
    if on_hand > MAX_STOCK:
        raise Conflict("too_many", f"{product.sku} cannot have over {MAX_STOCK:,} on hand.")


def moved_since(conn: sa.Connection, since_ms: Mapping[str, int]) -> Counter[str]:
    """By how much each SKU's units on hand have changed after its moment."""
    moved: Counter[str] = Counter()
    if not since_ms:
        return moved
    table = movements.c
    query = (
        sa.select(table.at_ms, table.kind, table.note, table.lines)
        .where(table.at_ms > min(since_ms.values()))
        .where(table.kind.not_in(("reserve", "release", "drop")))
        .order_by(table.at_ms.desc())
        .limit(LOOK_BACK)
    )
    for at_ms, kind, text, lines in conn.execute(query):
        for sku in lines.keys() & since_ms.keys():
            note = read_note(kind, text)
            if (note.as_of_ms if note else at_ms) > since_ms[sku]:
                moved[sku] += lines[sku][0]
    return moved
