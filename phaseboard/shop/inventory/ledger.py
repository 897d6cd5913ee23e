"""Every change to stock, inside one SQL transaction. Tools and operations share it."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import sqlalchemy as sa
from msgspec.structs import replace

from phaseboard import Call, Conflict, Refused, Undo, Wait
from phaseboard.ext.cases import Engine, Outbox
from phaseboard.ext.sql import LockedRows, insert, load
from phaseboard.shop.fulfillment.tables import ShipmentRow, shipments
from phaseboard.shop.inventory import backorders
from phaseboard.shop.inventory.tables import (
    MovementKind,
    MovementRow,
    ProductRow,
    movements,
    products,
)
from phaseboard.shop.inventory.units import Units
from phaseboard.shop.orders.register import accepted_us, order_key
from phaseboard.shop.orders.tables import POSSIBLY_SHIPPED, REVISING, OrderRow, orders

T = TypeVar("T")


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
        self.orders = LockedRows(conn, OrderRow, orders.c.id, order_ids)
        if partners := {row.partner for row in self.orders.rows.values()} - {None, *order_ids}:
            both = [*order_ids, *filter(None, partners)]
            self.orders = LockedRows(conn, OrderRow, orders.c.id, both)
        held = (sku for order in self.orders.rows.values() for sku in order.awaits or order.held)
        self.products = LockedRows(conn, ProductRow, products.c.sku, {*skus, *held})
        self._moved: set[str] = set()
        self._movements: list[MovementRow] = []
        self._shipments: list[ShipmentRow] = []

    def order(self, order_id: str, run: int) -> OrderRow:
        """The order's row as of `run`, or of a later run if there has been one."""
        row = self.orders.get(order_id)
        if row is None:
            return OrderRow(order_id, run)
        if row.run >= run:
            return row
        # What has left stays shipped, whatever the run.
        wanted = None if row.shipped is None else row.wanted
        return replace(row, run=run, released=False, wanted=wanted, held={}, awaits=None)

    def open_order(self, order_id: str, run: int) -> OrderRow:
        """Raises Undo if the order is cancelled, or this run of it undone."""
        return _require_open(self.order(order_id, run), run)

    def reserve(
        self,
        order_id: str,
        run: int,
        wanted: Units,
        may_wait: bool = False,
        intangible: list[str] | None = None,
    ) -> None:
        """All of it or none, once per run. One that `may_wait` joins the queue if it is short.

        A revision that has yet to take over reserves only what it needs on top.
        """
        # Asked first, so that a replay of a cancelled order goes on to give its money back.
        order = self.order(order_id, run)
        if order.run == run and order.wanted is not None and not order.released:
            return
        _require_open(order, run)
        if order.has_hold(REVISING):  # its revision has its place in the queue
            raise Wait("hold")
        if order.takes_over and not self.partner_of(order):
            self.orders.put(replace(order, cancelled=True))
            raise Undo("cancelled", f"It no longer replaces order {order.takes_over}.")
        held = self.lacking(order, wanted)
        if shortage := self.shortage(order, held):
            if not may_wait:
                raise Refused("out_of_stock", shortage)
            if held != order.awaits:
                self.queue(order, held, order_id)
            raise Wait("stock")
        order = self.unqueue(order)
        lines = {sku: (0, units) for sku, units in held.items()}
        self.move("reserve", f"{order_id}/{run}", lines, order_id)
        self.orders.put(replace(order, wanted=wanted, held=held, intangible=intangible))

    def tracked(self, wanted: Units) -> Units:
        stock = self.products.rows
        return {sku: units for sku, units in wanted.items() if sku in stock and stock[sku].tracked}

    def lacking(self, order: OrderRow, wanted: Units) -> Units:
        """What it must reserve of these, given what it is to take over."""
        if not order.takes_over:
            return self.tracked(wanted)
        return dict(
            Counter(self.tracked(wanted)) - Counter(self.orders.rows[order.takes_over].held)
        )

    def partner_of(self, order: OrderRow) -> OrderRow | None:
        """The other order of its revision, as long as both still stand."""
        other = self.orders.get(order.partner or "")
        return other if other and other.partner == order.id and not other.cancelled else None

    def take_over(self, new: OrderRow, old: OrderRow) -> None:
        """Give up `old`, and pass on its stock and the holds that came since it was revised."""
        passed = Counter(old.held) & (Counter(new.wanted) - Counter(new.held))
        self.free(replace(old, cancelled=True, holds=None))
        self.move("reserve", f"{new.id}/taken over", {s: (0, n) for s, n in passed.items()}, new.id)
        settled = {REVISING, *(new.lifted or ())}
        holds = {name: why for name, why in (old.holds or {}).items() if name not in settled}
        held, holds = dict(Counter(new.held) + passed), holds | (new.holds or {})
        self.orders.put(replace(new, held=held, holds=holds or None, takes_over=None, carried=None))

    def reinstate(self, old: OrderRow, new: OrderRow) -> None:
        """Its revision has come to nothing. It stands, with the news that came meanwhile."""
        holds, ship_to = (old.holds or {}) | (new.holds or {}), new.ship_to or old.ship_to
        self.lift(replace(old, replaced_by=None, holds=holds, ship_to=ship_to), [REVISING])
        self.orders.put(replace(self.orders.rows[new.id], holds=None))
        event = {"type": "revision_dropped", "order": new.id}
        self._outbox.wake(order_key(old.id), "inventory", event)

    def shortage(self, order: OrderRow, wanted: Units) -> str | None:
        stock, claimed, short = self.products.rows, order.awaits or (), []
        uncovered = backorders.uncovered(self._conn, order.id) if claimed else ()
        for sku, units in wanted.items():
            free = backorders.free_units(stock[sku])
            if sku in uncovered if sku in claimed else units > free:
                short.append(f"{sku} needs {units} and has {free}")
        more = f", and {len(short) - 5} more are short" if len(short) > 5 else ""
        return f"{', '.join(short[:5])}{more}." if short else None

    def queue(self, order: OrderRow, wanted: Units, as_old_as: str) -> None:
        """Claim these units, at the place in the queue of the order whose id is `as_old_as`."""
        order = self.unqueue(order)
        backorders.join(self._conn, self.products, order.id, wanted, as_old_as)
        self.orders.put(replace(order, awaits=wanted or None))

    def unqueue(self, order: OrderRow) -> OrderRow:
        """The row to put back, without its claims."""
        if not order.awaits:
            return order
        backorders.leave(self._conn, self.products, order.id)
        return replace(order, awaits=None)

    def release(self, order_id: str, run: int) -> OrderRow:
        """Free what the run holds, and leave its undo mark even if that is nothing.

        The row returned has what was freed as `held`, however often this is asked.
        """
        order = self.order(order_id, run)
        if order.run == run and not order.released:
            self.free(replace(order, released=True))
            if order.takes_over and (old := self.partner_of(order)):
                self.reinstate(old, order)
        if order.run == run and order.wanted and not order.held:
            earlier = self.earlier_movement("release", f"{order_id}/{run}")
            lines = earlier.lines if earlier else {}
            return replace(order, held={sku: -units for sku, (_, units) in lines.items()})
        return order

    def free(self, order: OrderRow, kind: MovementKind = "release") -> None:
        lines = {sku: (0, -units) for sku, units in order.held.items()}
        self.move(kind, f"{order.id}/{order.run}", lines, order.id)
        self.orders.put(replace(self.unqueue(order), held={}))

    def cancel(self, order_id: str, run: int) -> None:
        order = self.order(order_id, run)
        if order.shipped is not None:
            raise Conflict("already_shipped", f"Order {order_id} has shipped, whole or in part.")
        if order.released and not order.cancelled:
            raise Conflict("already_ended", f"Order {order_id} has already failed.")
        if order.has_hold(POSSIBLY_SHIPPED):
            message = f"Order {order_id} may have shipped. Find out, then release it or ship it."
            raise Conflict(POSSIBLY_SHIPPED, message)
        self.orders.put(replace(self.unqueue(order), cancelled=True, holds=None))

    def hold(self, order: OrderRow, name: str, code: str, message: str) -> bool:
        """Keep the order from shipping. False if it cannot ship anyway, or has had this hold."""
        holds = order.holds or {}
        if order.cancelled or order.all_shipped() or name in (*holds, *(order.lifted or ())):
            return False
        self.orders.put(replace(order, holds=holds | {name: {"code": code, "message": message}}))
        return True

    def hold_if_resent(self, order: OrderRow, restored_ms: int) -> None:
        """For an order that is older than a restore. If it came in later, the backup lacked it."""
        if order.wanted and (accepted_us(self._conn, order.id) or 0) >= restored_ms * 1000:
            message = (
                "It is older than the restore, and may have shipped. Check before you pick it."
            )
            self.hold(order, POSSIBLY_SHIPPED, POSSIBLY_SHIPPED, message)

    def lift(self, order: OrderRow, names: Collection[str]) -> OrderRow:
        """Take holds off. Each may be placed again."""
        holds = {name: why for name, why in (order.holds or {}).items() if name not in names}
        self.orders.put(order := replace(order, holds=holds or None))
        return order

    def drop_rest(self, order: OrderRow) -> None:
        """Cancel what has not shipped, and free its stock."""
        if left := order.remaining():
            self.free(replace(order, dropped=left, holds=None), "drop")

    def ship(
        self,
        order: OrderRow,
        shipment_id: str,
        lines: Units | None = None,
        carrier: str | None = None,
        tracking: str | None = None,
    ) -> ShipmentRow:
        """Ship `lines` of an open order, or all that remains."""
        if order.partner:
            raise Conflict("not_ready", f"The revision of order {order.id} is still under way.")
        left = order.remaining()
        lines = left if lines is None else lines
        for sku, units in lines.items():
            if units > left.get(sku, 0):
                message = f"Order {order.id} has {left.get(sku, 0)} of {sku} left to ship."
                raise Conflict("beyond_order", message)
        if intangible := set(order.intangible or ()):
            rest = {sku: left[sku] for sku in left if lines.get(sku, 0) < left[sku]}
            lines = lines | rest if rest.keys() <= intangible else lines
        held, shipped = dict(order.held), dict(order.shipped or {})
        taken = {}
        for sku, units in lines.items():
            shipped[sku] = shipped.get(sku, 0) + units
            if sku in held:
                taken[sku] = (-units, -units)
                held[sku] -= units
        name = f"{len(order.id)}/{order.id}/{shipment_id}"  # either id may hold a slash
        self.move("ship", name, taken, order.id)
        held = {sku: units for sku, units in held.items() if units}
        self.orders.put(order := replace(order, held=held, shipped=shipped))
        if order.holds and order.all_shipped():
            self.lift(order, order.holds)
        shipment = ShipmentRow(order.id, shipment_id, self._now_ms, carrier, tracking, lines)
        self._shipments.append(shipment)
        return shipment

    def move(
        self,
        kind: MovementKind,
        name: str,
        lines: Mapping[str, tuple[int, int]],
        order_id: str | None = None,
        note: str | None = None,
    ) -> None:
        """Change (on_hand, reserved) of each SKU, and write that in the ledger."""
        for sku, (on_hand, reserved) in lines.items():
            product = self.products.rows[sku]
            product.on_hand += on_hand
            product.reserved += reserved
            if on_hand and sku not in self._moved:
                # It never stands still or goes back, or a count taken in between would pass.
                product.moved_ms = max(self._now_ms, product.moved_ms + 1)
                self._moved.add(sku)
            self.products.put(product)
        if lines:
            movement = MovementRow(f"{kind}/{name}", self._now_ms, kind, order_id, lines, note)
            self._movements.append(movement)

    def earlier_movement(self, kind: MovementKind, name: str) -> MovementRow | None:
        """What an earlier transaction moved under this name."""
        return next(iter(load(self._conn, MovementRow, movements.c.id, [f"{kind}/{name}"])), None)

    def save(self) -> None:
        for product in self.products.rows.values():
            if product.awaited:
                backorders.share_out(self._conn, self._outbox, self.products, product)
        self.orders.save()
        self.products.save()
        insert(self._conn, movements, self._movements)
        insert(self._conn, shipments, self._shipments)


def _require_open(order: OrderRow, run: int) -> OrderRow:
    if order.cancelled:
        raise Undo("cancelled", "The order was cancelled.")
    if order.released or order.run != run:
        raise Undo("released", "This run of the order has already been undone.")
    return order


async def in_one_transaction(
    calls: Sequence[Call[Any]], work: Callable[[Warehouse, Call[Any]], T], skus: Iterable[str] = ()
) -> list[T | BaseException]:
    """Do `work` for each call of a batch tool. A refusal is that call's outcome alone."""
    named = set(skus)

    def serve_all(conn: sa.Connection, outbox: Outbox) -> list[T | BaseException]:
        warehouse = Warehouse(conn, outbox, [call.case.id for call in calls], named)
        outcomes: list[T | BaseException] = []
        for call in calls:
            try:
                outcomes.append(work(warehouse, call))
            except (Refused, Undo, Wait) as refusal:
                outcomes.append(refusal)
        warehouse.save()
        return outcomes

    return await calls[0].use(Engine).write(serve_all)
