"""Books what the first release stored, under the dates and with the figures that it exported.

That release knew only an order's totals, so they are spread over its lines as it spread them.
This knows the tables only as they stand at this step, since the shop's own may change.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any
from zoneinfo import ZoneInfo

import msgspec
import sqlalchemy as sa

from phaseboard.ext.cases import CaseRow, archived_results, cases
from phaseboard.ext.sql import among, insert, load
from phaseboard.shop.orders.money import allocate, to_minor

PAGE = 200

_Json = dict[str, Any]


@dataclass
class _Part:
    number: int
    sku: str
    quantity: int
    net: int
    tax: int = 0
    discount: int = 0
    kind: str = "goods"


def book_stored_sales(conn: sa.Connection, zone: ZoneInfo) -> None:
    names = ("payments", "credit_notes", "orders", "book_entries", "book_calendar")
    stored = sa.MetaData()
    payments, notes, orders, entries, calendar = (
        sa.Table(name, stored, autoload_with=conn) for name in names
    )
    now, last, any_sale = datetime.now(zone), "", False
    query = sa.select(payments).order_by(payments.c.id).limit(PAGE)
    while page := conn.execute(query.where(payments.c.id > last)).all():
        last, ids = page[-1].id, {payment.order_id for payment in page}
        found = {c.id: c for c in load(conn, CaseRow, cases.c.key, (f"order/{id}" for id in ids))}
        credits = defaultdict[str, list[Any]](list)
        theirs = sa.select(notes).where(among(conn, notes.c.order_id, ids))
        for note in conn.execute(theirs.order_by(notes.c.at_ms, notes.c.key)):
            credits[note.order_id].append(note)
        corrected = sa.select(orders.c.id, orders.c.ship_to).where(among(conn, orders.c.id, ids))
        moved = {id: to for id, to in conn.execute(corrected) if to}
        inputs = {id: _read(case.input) for id, case in found.items()}
        unpriced = [found[id].key for id, order in inputs.items() if None in _prices(order)]
        results = archived_results(conn, unpriced, "validating")
        rows: list[_Json] = []
        for payment in page:
            if (case := found.get(payment.order_id)) and _was_sold(payment):
                order = inputs[case.id] | ({"ship_to": moved[case.id]} if case.id in moved else {})
                sale = _Sale(payment, case, order, _read(results.get(case.key)).get("priced"))
                rows += sale.entries(conn, notes, credits[case.id], now)
        insert(conn, entries, rows)
        any_sale |= bool(rows)

    ended = f"{now.replace(day=1) - timedelta(days=1):%Y-%m}" if any_sale else ""
    opened = f"{now:%Y-%m}" if any_sale else None
    first = {"id": "books", "zone": str(zone), "closed": ended, "opened": opened, "lapsed": ended}
    conn.execute(calendar.insert().values(first))
    figures = """INSERT INTO book_months
        SELECT substr(place, 1, 7), currency, count(*), sum(total_minor), sum(tax_minor), 0
        FROM book_entries WHERE place < :opened GROUP BY 1, 2"""
    conn.execute(sa.text(figures), {"opened": opened or ""})


class _Sale:
    def __init__(self, payment: Any, case: CaseRow, order: _Json, priced: _Json | None) -> None:
        self.payment, self.case, self.order = payment, case, order
        self.run = int(payment.id.rpartition("/")[2])
        total = payment.charged_minor if payment.method == "card" else payment.amount_minor
        tax, shipping = self._minor(order.get("tax")), self._minor(order.get("shipping"))
        lines = order.get("lines") or [{"sku": "", "quantity": 0}]
        own = [self._minor(line.get("discount")) for line in lines]
        # With no prices to go by, units will do.
        gross = [
            self._minor(line.get("unit_price", 1), line["quantity"]) - off
            for line, off in zip(lines, own, strict=True)
        ]
        gross = priced["lines_minor"] if priced else [max(0, minor) for minor in gross]
        included = bool(order.get("taxes_included"))
        goods = total - shipping - tax * (not included)
        known = priced or None not in _prices(order)
        offs = allocate(sum(gross) - goods, gross) if known and sum(gross) >= goods >= 0 else None
        amounts = (
            [a - b for a, b in zip(gross, offs, strict=True)] if offs else _spread(goods, gross)
        )
        taxes = allocate(tax, [max(0, amount) for amount in amounts])
        self.sold = [
            _Part(n + 1, line["sku"], line["quantity"], amounts[n] - taxes[n] * included, taxes[n])
            for n, line in enumerate(lines)
        ]
        for index, part in enumerate(self.sold):
            part.discount = own[index] + (offs[index] if offs else 0)
        if shipping:
            self.sold.append(_Part(len(lines) + 1, "", 0, shipping, kind="shipping"))
        self.left = [replace(part) for part in self.sold]

    def entries(
        self, conn: sa.Connection, table: sa.Table, notes: list[Any], now: datetime
    ) -> Iterator[_Json]:
        payment, case, order = self.payment, self.case, self.order
        sold_ms, is_current = payment.at_ms, self.run == case.run
        if order.get("source_status"):
            sold_ms = case.accepted_us // 1000
            if placed := order.get("placed_at"):
                sold_ms = min(sold_ms, int(datetime.fromisoformat(placed).timestamp() * 1000))
        booked: list[tuple[str, str | None, int, list[_Part], int]]
        booked = [("sale", None, sold_ms, self.sold, 1)]
        live = [note for note in notes if is_current and note.state != "withdrawn"]
        unpaid_from = None
        for note in sorted(live, key=lambda note: note.state != "paid"):
            if note.state != "paid" and unpaid_from is None:
                unpaid_from = [replace(part) for part in self.left]
            parts = self._take(note)
            payouts = {payment.id: note.amount_minor} if note.amount_minor else {}
            changed = table.update().filter_by(key=note.key)
            conn.execute(changed.values(parts=_encode(parts, 1), payouts=payouts))
            if note.state == "paid" and parts:
                booked.append((note.kind, note.id, note.at_ms, parts, -1))
        left = [part for part in unpaid_from or self.left if _is_any(part)]
        ended = case.status == "done" or not is_current
        if payment.reversed and left and (ended or payment.refunded_minor >= payment.charged_minor):
            at_ms = (case.entered_ms if is_current else None) or sold_ms
            booked.append(
                ("reversal", None, at_ms if ended else int(now.timestamp() * 1000), left, -1)
            )

        customer, to = order.get("customer") or {}, order.get("ship_to") or {}
        for number, (kind, id, at_ms, parts, sign) in enumerate(booked):
            date = datetime.fromtimestamp(at_ms // 1000, now.tzinfo).isoformat(" ")[:19]
            yield {
                "place": f"{date} {case.id} {self.run:04}/{number:06}",
                "order_id": case.id,
                "run": self.run,
                "number": number,
                "kind": kind,
                "id": id,
                "method": payment.method,
                "provider_id": payment.provider_id,
                "currency": payment.currency,
                "total_minor": sign * sum(part.net + part.tax for part in parts),
                "tax_minor": sign * sum(part.tax for part in parts),
                "gift_minor": 0,
                "parts": _encode(parts, sign),
                "country": to.get("country"),
                "customer_id": customer.get("id") or customer.get("email"),
                "customer_name": customer.get("name"),
            }

    def _take(self, note: Any) -> list[_Part]:
        """The note's own net, tax and shipping, first from the units that it was for."""
        taken = [replace(part, quantity=0, net=0, tax=0, discount=0) for part in self.left]
        lines = [index for index, part in enumerate(self.left) if part.kind == "goods"]
        units, named = dict(note.credited), []
        for index in (index for index in lines if self.left[index].sku in note.credited):
            part, piece = self.left[index], taken[index]
            piece.quantity = min(part.quantity, units[part.sku])
            piece.discount = part.discount * piece.quantity // (part.quantity or 1)
            units[part.sku] -= piece.quantity
            named.append(index)
        net = note.amount_minor - note.tax_minor - note.shipping_minor
        for name, rest in (("net", net), ("tax", note.tax_minor)):
            has = [max(0, getattr(part, name)) for part in self.left]
            worth = {i: has[i] * taken[i].quantity // (self.left[i].quantity or 1) for i in named}
            for room in (worth, {i: has[i] for i in named}, {i: has[i] for i in lines}):
                free = [most - getattr(taken[index], name) for index, most in room.items()]
                for index, share in zip(room, _spread(min(rest, sum(free)), free), strict=True):
                    setattr(taken[index], name, getattr(taken[index], name) + share)
                    rest -= share
            setattr(taken[0], name, getattr(taken[0], name) + rest)
        taken[-1].net += note.shipping_minor
        for part, piece in zip(self.left, taken, strict=True):
            part.net, part.tax = part.net - piece.net, part.tax - piece.tax
        if note.amount_minor and not sum(part.net + part.tax for part in self.left):
            for part, piece in zip(self.left, taken, strict=True):
                piece.quantity, piece.discount = part.quantity, part.discount
        for part, piece in zip(self.left, taken, strict=True):
            part.quantity -= piece.quantity
            part.discount -= piece.discount
        return [piece for piece in taken if _is_any(piece)]

    def _minor(self, amount: object, times: int = 1) -> int:
        return to_minor(Decimal(str(amount)), self.payment.currency, times) if amount else 0


def _was_sold(payment: Any) -> bool:
    """An order that costs nothing is sold too, and may be returned."""
    if not (payment.amount_minor or payment.reversed or payment.provider_id):
        return True
    return bool(payment.charged_minor if payment.method == "card" else payment.amount_minor)


def _read(text: str | None) -> _Json:
    try:
        return msgspec.json.decode(text or "{}", type=_Json)
    except msgspec.DecodeError:  # a damaged order was still exported, by its payment
        return {}


def _prices(order: _Json) -> list[str | None]:
    return [line.get("unit_price") for line in order.get("lines", ())]


def _spread(minor: int, weights: list[int]) -> list[int]:
    return allocate(minor, weights) if weights else []


def _is_any(part: _Part) -> bool:
    return bool(part.quantity or part.net or part.tax or part.discount)


def _encode(parts: list[_Part], sign: int) -> str:
    signed = (
        [p.number, p.sku, *(sign * n for n in (p.quantity, p.net, p.tax, p.discount)), "", p.kind]
        for p in parts
    )
    return msgspec.json.encode(list(signed)).decode()
