"""A carrier's labels, many at a time. Each ships its order, or tells of goods that have left."""

from collections import Counter
from collections.abc import Collection, Sequence
from functools import partial
from typing import Literal

import sqlalchemy as sa
from pydantic import BaseModel, ConfigDict, Field, StrictBool, ValidationError

from phaseboard import Case, Conflict, NotFound
from phaseboard.client import ShipmentOutcome
from phaseboard.ext.cases import Engine, Outbox, cases_in_batches, reason_answer
from phaseboard.ext.sql import existing, insert, load, upsert
from phaseboard.shop.fulfillment.shipping import (
    Sent,
    announce,
    plain_tracking,
    require_same_lines,
    same_lines,
    sent_by_order,
    shippable,
)
from phaseboard.shop.fulfillment.tables import ShipmentRow, erased_orders, shipments
from phaseboard.shop.fulfillment.tracking import announce_correction, corrected
from phaseboard.shop.inventory.ledger import Warehouse
from phaseboard.shop.inventory.units import Parcels, Units, add_up, units_in
from phaseboard.shop.orders.model import Id, Order, Text
from phaseboard.shop.orders.tables import OrderRow, orders
from phaseboard.shop.orders.workflow import ORDER
from phaseboard.shop.rehearsing import rehearse


class Label(BaseModel):
    model_config = ConfigDict(extra="forbid")

    order_id: Id
    tracking: Text = Field(min_length=1)
    carrier: Text | None = None
    lines: Parcels | None = None
    voided: StrictBool = False


# Each label with its outcome, which is filled in.
_Work = list[tuple[Label, ShipmentOutcome]]


async def record_labels(
    engine: Engine, given: Sequence[object], actor: str, dry_run: bool
) -> list[ShipmentOutcome]:
    outcomes: list[ShipmentOutcome] = []
    valid: _Work = []
    for each in given:
        try:
            label = Label.model_validate(each)
        except ValidationError as error:
            named = each.get("order_id") if isinstance(each, dict) else None
            outcomes.append(_refused(str(named or ""), error))
        else:
            unknown = NotFound("unknown_case", f"There is no order {label.order_id!r}.")
            outcomes.append(_refused(label.order_id, unknown))
            valid.append((label, outcomes[-1]))
    latest = await engine.read(_latest_revisions, {label.order_id for label, _ in valid})
    work: dict[str, _Work] = {}
    # Voided labels go first, to make room for those that replace them. Those that take all
    # that remains go last.
    for label, outcome in sorted(valid, key=lambda each: (not each[0].voided, not each[0].lines)):
        work.setdefault(order_id := latest[label.order_id], []).append((label, outcome))
        if order_id != label.order_id:
            outcome["replaced_by"] = order_id
    async for cases in cases_in_batches(engine, ORDER.name, list(work)):
        record = partial(_record, cases=cases, work=work, actor=actor)
        await (rehearse(engine, record) if dry_run else engine.write(record))
    return outcomes


def _refused(order_id: str, error: NotFound | ValidationError) -> ShipmentOutcome:
    return {"order_id": order_id, "outcome": "refused", "error": reason_answer(error)}


def _latest_revisions(conn: sa.Connection, order_ids: Collection[str]) -> dict[str, str]:
    """A label tool knows an order by its first id, however often it was revised here."""
    latest = {order_id: order_id for order_id in order_ids}
    while True:
        rows = load(conn, OrderRow, orders.c.id, set(latest.values()))
        if not (newer := {row.id: row.replaced_by for row in rows if row.replaced_by}):
            return latest
        latest = {first: newer.get(last, last) for first, last in latest.items()}


def _record(
    conn: sa.Connection,
    outbox: Outbox,
    cases: list[Case[Order]],
    work: dict[str, _Work],
    actor: str,
) -> None:
    ids = [case.id for case in cases]
    warehouse = Warehouse(conn, outbox, ids)
    sent, erased = sent_by_order(conn, ids), existing(conn, erased_orders.c.id, ids)
    added: list[ShipmentRow] = []
    changed: list[ShipmentRow] = []
    for case in cases:
        order = _LabelledOrder(warehouse, case, sent[case.id], outbox.now_ms)
        for label, outcome in work[case.id]:
            outcome.pop("error", None)
            try:
                outcome["outcome"] = "skipped" if case.id in erased else order.take(label)
            except Conflict as refusal:
                outcome["outcome"], outcome["error"] = "refused", reason_answer(refusal)
        for row in order.changed.values():
            announce_correction(outbox, case, row, actor)
        for row in (*order.shipped, *order.added):
            announce(outbox, case, row, actor)
        added += order.added
        changed += order.changed.values()
    warehouse.save()
    insert(conn, shipments, added)
    upsert(conn, shipments, changed)


class _LabelledOrder:
    """What one order's labels do to it. A label that is refused changes nothing."""

    def __init__(self, warehouse: Warehouse, case: Case[Order], sent: Sent, now_ms: int) -> None:
        self._warehouse, self._case, self._sent, self._now_ms = warehouse, case, sent, now_ms
        self._untracked = [row for row in sent.by_id.values() if not row.tracking]
        # What has left under no label. Labels that come after the fact cannot hold more.
        self._unlabelled = add_up(row.lines for row in self._untracked)
        self.shipped: list[ShipmentRow] = []
        # Further parcels of goods that had all left. They have no lines.
        self.added: list[ShipmentRow] = []
        self.changed: dict[str, ShipmentRow] = {}

    def take(
        self, label: Label
    ) -> Literal["recorded", "updated", "voided", "duplicate", "skipped"]:
        case, lines = self._case, units_in(label.lines)
        order = self._warehouse.order(case.id, case.run)
        # One that came in as shipped at its source is confirmed without a shipment.
        has_left = order.all_shipped() or case.current_phase == "confirmation"
        known = self._sent.by_tracking(label.tracking)
        if label.voided:
            return "voided" if known and self._void(known, label) else "skipped"
        if known:
            if not has_left:
                require_same_lines(case, known, lines)
            return "duplicate"
        if untracked := self._untracked_for(order, lines, has_left):
            self._untracked.remove(untracked)
            self._change(corrected(untracked, label.carrier or None, label.tracking))
            self._unlabelled -= Counter(lines)
            return "updated"
        if has_left:
            self._add_parcel(order, label, lines)
        else:
            self._ship(label, lines)
        return "recorded"

    def _void(self, row: ShipmentRow, label: Label) -> bool:
        """A number that was taken off once stays as it is: if it is back, a person put it there."""
        if plain_tracking(label.tracking) in map(plain_tracking, row.former_tracking or ()):
            return False
        self._change(row := corrected(row, None, ""))
        self._untracked.insert(0, row)
        self._unlabelled.update(row.lines)
        return True

    def _untracked_for(self, order: OrderRow, lines: Units, has_left: bool) -> ShipmentRow | None:
        """The shipment without tracking that this label is for, if any."""
        for row in self._untracked:
            if same_lines(self._case, row, lines) if lines else row.former_tracking:
                return row
        if not has_left:
            return None
        if lines and order.shipped and not Counter(lines) <= self._unlabelled:
            message = f"Order {order.id} has none of these goods left, to ship or to track."
            raise Conflict("beyond_order", message)
        return next(iter(self._untracked), None)

    def _add_parcel(self, order: OrderRow, label: Label, lines: Units) -> None:
        if order.dropped and not (lines or self.changed):
            raise Conflict("cancelled", f"The rest of order {order.id} was cancelled.")
        name, carrier = self._sent.new_id(), label.carrier or None
        row = ShipmentRow(order.id, name, self._now_ms, carrier, label.tracking, {})
        self._sent.put(row)
        self.added.append(row)
        self._unlabelled -= Counter(lines)

    def _ship(self, label: Label, lines: Units) -> None:
        order = shippable(self._warehouse, self._case)
        if not lines and any(row.lines for row in self._untracked):
            raise Conflict(
                "which_parcel",
                f"Part of order {order.id} has shipped without tracking, so this label may be for "
                "that part or for the rest. Correct that shipment's tracking, or ship the rest.",
            )
        name, carrier = self._sent.new_id(), label.carrier or None
        row = self._warehouse.ship(order, name, lines or None, carrier, label.tracking)
        self._sent.put(row)
        self.shipped.append(row)

    def _change(self, row: ShipmentRow) -> None:
        self._sent.put(row)
        self.changed[row.id] = row
