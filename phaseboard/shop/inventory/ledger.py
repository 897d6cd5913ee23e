"""Every change to stock, inside one SQL transaction. Tools and the shop's own writes share it."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import sqlalchemy as sa

from phaseboard.blackboard.board import Blackboard
from phaseboard.blackboard.outbox import Outbox
from phaseboard.contracts.errors import Conflict, Refused
from phaseboard.contracts.interrupts import Undo, Wait
from phaseboard.shop import tables
from phaseboard.shop.inventory import backorders
from phaseboard.storage import rows
from phaseboard.storage.rows import Ledger, Row
from phaseboard.tools.call import Call

T = TypeVar("T")
Units = dict[str, int]

# The hold that a restore sets. Unlike others, it lets a shipment be recorded and stops a cancel.
POSSIBLY_SHIPPED = "possibly_shipped"
_OF_THE_RUN: Row = {"released": False, "held": {}, "awaits": None}
_BLANK: Row = {"cancelled": False} | dict.fromkeys(
    ("wanted", "shipped", "dropped", "holds", "lifted", "ship_to", "replaced_by")
)


class Warehouse:
    """Locks the given orders, and the products that they hold, await or that `skus` names.

    Each method checks before it changes anything, so one that refuses leaves the rest to be saved.
    """

    def __init__(
        self,
        conn: sa.Connection,
        outbox: Outbox,
        order_ids: Collection[str],
        skus: Iterable[str] = (),
    ) -> None:
        self._conn, self._outbox, self._now_ms = conn, outbox, outbox.now_ms
        self.orders = Ledger(conn, tables.orders.c.id, order_ids)
        held = (
            sku for order in self.orders.rows.values() for sku in order["awaits"] or order["held"]
        )
        self.products = Ledger(conn, tables.products.c.sku, {*skus, *held})
        self._moved: set[str] = set()
        self._movements: list[Row] = []
        self._shipments: list[Row] = []

    def order(self, order_id: str, run: int) -> Row:
        """The order's row as of `run`, or of a later run if there has been one."""
        row = self.orders.get(order_id)
        if row and row["run"] >= run:
            return row
        fresh = (row or _BLANK) | _OF_THE_RUN | {"id": order_id, "run": run}
        if fresh["shipped"] is None:  # what has left stays shipped, whatever the run
            fresh["wanted"] = None
        return fresh

    def open_order(self, order_id: str, run: int) -> Row:
        return _require_open(self.order(order_id, run), run)

    def reserve(self, order_id: str, run: int, wanted: Units, may_wait: bool = False) -> None:
        """All of it or none, once per run. One that `may_wait` joins the queue if it is short."""
        # Asked first, so that a replay of a cancelled order goes on to give its money back.
        order = self.order(order_id, run)
        if order["run"] == run and order["wanted"] is not None and not order["released"]:
            return
        _require_open(order, run)
        held = self.tracked(wanted)
        if shortage := self.shortage(order, held):
            if not may_wait:
                raise Refused("out_of_stock", shortage)
            if held != order["awaits"]:
                self.queue(order, held, order_id)
            raise Wait("stock")
        order = self.unqueue(order)
        lines = {sku: (0, units) for sku, units in held.items()}
        self.move("reserve", f"{order_id}/{run}", lines, order_id)
        self.orders.put(order | {"wanted": wanted, "held": held})

    def tracked(self, wanted: Units) -> Units:
        stock = self.products.rows
        return {sku: units for sku, units in wanted.items() if stock[sku]["tracked"]}

    def shortage(self, order: Row, wanted: Units) -> str | None:
        stock, claimed, short = self.products.rows, order["awaits"] or (), []
        uncovered = backorders.uncovered(self._conn, order["id"]) if claimed else ()
        for sku, units in wanted.items():
            free = backorders.free_units(stock[sku])
            if sku in uncovered if sku in claimed else units > free:
                short.append(f"{sku} needs {units} and has {free}")
        more = f", and {len(short) - 5} more are short" if len(short) > 5 else ""
        return f"{', '.join(short[:5])}{more}." if short else None

    def queue(self, order: Row, wanted: Units, as_old_as: str) -> None:
        order = self.unqueue(order)
        backorders.join(self._conn, self.products, order["id"], wanted, as_old_as)
        self.orders.put(order | {"awaits": wanted or None})

    def unqueue(self, order: Row) -> Row:
        """The row to put back, without its claims."""
        if not order["awaits"]:
            return order
        backorders.leave(self._conn, self.products, order["id"])
        return order | {"awaits": None}

    def release(self, order_id: str, run: int) -> Row:
        """Free what the run holds, and leave its undo mark even if that is nothing.

        The row returned has what was freed as `held`, however often this is asked.
        """
        order = self.order(order_id, run)
        if order["run"] == run and not order["released"]:
            self.free(order | {"released": True})
        if order["run"] == run and order["wanted"] and not order["held"]:
            earlier = rows.fetch(self._conn, tables.movements.c.id, [f"release/{order_id}/{run}"])
            freed = {sku: -units for row in earlier for sku, (_, units) in row["lines"].items()}
            return order | {"held": freed}
        return order

    def free(self, order: Row, kind: str = "release") -> None:
        lines = {sku: (0, -units) for sku, units in order["held"].items()}
        self.move(kind, f"{order['id']}/{order['run']}", lines, order["id"])
        self.orders.put(self.unqueue(order) | {"held": {}})

    def cancel(self, order_id: str, run: int) -> None:
        order = self.order(order_id, run)
        if order["shipped"] is not None:
            raise Conflict("already_shipped", f"Order {order_id} has shipped, whole or in part.")
        if order["released"] and not order["cancelled"]:
            raise Conflict("already_ended", f"Order {order_id} has already failed.")
        if POSSIBLY_SHIPPED in (order["holds"] or ()):
            message = f"Order {order_id} may have shipped. Find out, then release it or ship it."
            raise Conflict(POSSIBLY_SHIPPED, message)
        self.orders.put(self.unqueue(order) | {"cancelled": True, "holds": None})

    def hold(self, order: Row, name: str, code: str, message: str) -> bool:
        """Keep the order from shipping. False if that is moot, or this hold was placed before."""
        holds = order["holds"] or {}
        if order["cancelled"] or all_gone(order) or name in (*holds, *(order["lifted"] or ())):
            return False
        self.orders.put(order | {"holds": holds | {name: {"code": code, "message": message}}})
        return True

    def lift(self, order: Row, names: Collection[str]) -> Row:
        """Take holds off. Each may be placed again."""
        holds = {name: why for name, why in (order["holds"] or {}).items() if name not in names}
        self.orders.put(order := order | {"holds": holds or None})
        return order

    def drop_rest(self, order: Row) -> None:
        """What has not shipped never will."""
        if left := remaining(order):
            self.free(order | {"dropped": left, "holds": None}, "drop")

    def ship(
        self,
        order: Row,
        shipment_id: str,
        lines: Units | None = None,
        carrier: str | None = None,
        tracking: str | None = None,
    ) -> Units:
        """Ship `lines` of an open order, or all that remains."""
        left = remaining(order)
        lines = left if lines is None else lines
        for sku, units in lines.items():
            if units > left.get(sku, 0):
                message = f"Order {order['id']} has {left.get(sku, 0)} of {sku} left to ship."
                raise Conflict("beyond_order", message)
        held, shipped = dict(order["held"]), dict(order["shipped"] or {})
        taken = {}
        for sku, units in lines.items():
            shipped[sku] = shipped.get(sku, 0) + units
            if sku in held:
                taken[sku] = (-units, -units)
                held[sku] -= units
        name = f"{len(order['id'])}/{order['id']}/{shipment_id}"  # either id may hold a slash
        self.move("ship", name, taken, order["id"])
        held = {sku: units for sku, units in held.items() if units}
        self.orders.put(order := order | {"held": held, "shipped": shipped})
        if order["holds"] and all_gone(order):
            self.lift(order, order["holds"])
        self._shipments.append(
            {
                "order_id": order["id"],
                "id": shipment_id,
                "at_ms": self._now_ms,
                "carrier": carrier,
                "tracking": tracking,
                "lines": lines,
            }
        )
        return lines

    def move(
        self,
        kind: str,
        name: str,
        lines: Mapping[str, tuple[int, int]],
        order_id: str | None = None,
        note: str | None = None,
    ) -> None:
        """Change (on_hand, reserved) of each SKU, and write that in the ledger."""
        for sku, (on_hand, reserved) in lines.items():
            product = self.products.rows[sku]
            product["on_hand"] += on_hand
            product["reserved"] += reserved
            if on_hand and sku not in self._moved:
                # It never stands still or goes back, or a count taken in between would pass.
                product["moved_ms"] = max(self._now_ms, product["moved_ms"] + 1)
                self._moved.add(sku)
            self.products.put(product)
        if lines:
            self._movements.append(
                {
                    "id": f"{kind}/{name}",
                    "at_ms": self._now_ms,
                    "kind": kind,
                    "order_id": order_id,
                    "lines": lines,
                    "note": note,
                }
            )

    def save(self) -> None:
        for product in self.products.rows.values():
            if product["awaited"]:
                backorders.share_out(self._conn, self._outbox, self.products, product)
        self.orders.save()
        self.products.save()
        rows.insert(self._conn, tables.movements, self._movements)
        rows.insert(self._conn, tables.shipments, self._shipments)


def _require_open(order: Row, run: int) -> Row:
    if order["cancelled"]:
        raise Undo("cancelled", "The order was cancelled.")
    if order["released"] or order["run"] != run:
        raise Undo("released", "This run of the order has already been undone.")
    return order


def remaining(order: Row) -> Units:
    if order["dropped"]:
        return {}
    shipped = order["shipped"] or {}
    left = {sku: units - shipped.get(sku, 0) for sku, units in (order["wanted"] or {}).items()}
    return {sku: units for sku, units in left.items() if units}


def all_gone(order: Row) -> bool:
    return order["shipped"] is not None and not remaining(order)


async def serve(
    calls: Sequence[Call[Any]], work: Callable[[Warehouse, Call[Any]], T], skus: Iterable[str] = ()
) -> list[T | BaseException]:
    """Do `work` for each call in one transaction, with an outcome for each."""
    named = set(skus)

    def in_transaction(conn: sa.Connection, outbox: Outbox) -> list[T | BaseException]:
        warehouse = Warehouse(conn, outbox, [call.case.id for call in calls], named)
        outcomes: list[T | BaseException] = []
        for call in calls:
            try:
                outcomes.append(work(warehouse, call))
            except (Refused, Undo, Wait) as refusal:
                outcomes.append(refusal)
        warehouse.save()
        return outcomes

    return await calls[0].use(Blackboard).write(in_transaction)
