"""One order's money: what was sold, what came in, what went back, and what is left."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import sqlalchemy as sa
from msgspec.structs import replace

from phaseboard.ext.sql import load
from phaseboard.shop.books.entries import book
from phaseboard.shop.books.tables import CREDIT_KINDS, EntryKind, EntryRow, entries
from phaseboard.shop.orders.parts import (
    EXCESS,
    Part,
    combined,
    decode_parts,
    encode_parts,
    negated,
    take_amount,
    tax_of,
    total_of,
)
from phaseboard.shop.payment.providers.provider import Dispute
from phaseboard.shop.payment.tables import PaymentRow, payment_id, payments
from phaseboard.shop.refunds.tables import CreditNoteRow, credit_notes


@dataclass
class Account:
    """Of one run of an order. To change it, hold the order's lock.

    `payments`, `notes` and `receipts` include those of the orders that it took over by revision.
    """

    payments: list[PaymentRow]  # its own is the last
    notes: list[CreditNoteRow]
    entries: list[EntryRow]  # the sale is the first
    receipts: list[EntryRow]

    @property
    def payment(self) -> PaymentRow:
        return self.payments[-1]

    @cached_property
    def sold(self) -> list[Part]:
        return decode_parts(self.entries[0].parts)

    @cached_property
    def left(self) -> list[Part]:
        return combined(*(decode_parts(entry.parts) for entry in self.entries))

    @property
    def gift_minor(self) -> int:
        """Of what is left, that which gift cards paid."""
        return sum(entry.gift_minor for entry in self.entries)

    @property
    def money_minor(self) -> int:
        """Of what is left, that which its method of payment paid or is to pay."""
        return sum(e.total_minor - e.gift_minor for e in self.entries if e.kind != "received")

    @property
    def credited_minor(self) -> int:
        return -sum(entry.total_minor for entry in self.entries if entry.kind in CREDIT_KINDS)

    @property
    def is_invoice(self) -> bool:
        """Unless a revision has taken it over."""
        return self.payment.method == "invoice" and not self.payment.passed_to

    @property
    def received_minor(self) -> int:
        return sum(entry.total_minor for entry in self.receipts)

    @property
    def unsettled_minor(self) -> int:
        """Of an invoice, what is not known to be paid. Below zero, too much was."""
        return self.money_minor - self.received_minor

    @property
    def under_way(self) -> list[CreditNoteRow]:
        return [note for note in self.notes if note.state in ("pending", "paying")]

    def disputes(self) -> set[Dispute]:
        return {each.dispute for each in self.payments if each.dispute}

    def sale_left(self) -> list[Part]:
        """Of its own lines and charges, without what a dispute took beyond them."""
        return [part for part in self.left if part.number != EXCESS]

    def unclaimed(self) -> list[Part]:
        """What is left of those once the credits under way are paid."""
        claimed = (negated(decode_parts(note.parts)) for note in self.under_way)
        return combined(self.sale_left(), *claimed)

    def refunded_minor(self, payment: PaymentRow) -> int:
        """What our own credits have sent back on a card payment, or may have."""
        return sum(note.payouts.get(payment.id, 0) for note in self.notes if note.committed)

    def room(self) -> tuple[dict[str, int], int]:
        """What can still go back: to each payment, the latest first, and to gift cards."""
        under_way, room = self.under_way, {}
        money = self.money_minor - sum(note.amount_minor - note.gift_minor for note in under_way)
        for payment in reversed(self.payments):
            most = money
            if payment.method == "card":
                pending = sum(n.payouts.get(payment.id, 0) for n in under_way if not n.committed)
                gone = max(self.refunded_minor(payment), payment.refunded_minor) + pending
                most = payment.charged_minor - payment.disputed_minor - gone
            if (most := min(most, money)) > 0 and payment.dispute != "open":
                room[payment.id], money = most, money - most
        return room, self.gift_minor - sum(note.gift_minor for note in under_way)

    def refundable_minor(self) -> int:
        room, gift = self.room()
        return sum(room.values()) + gift

    def add(
        self,
        conn: sa.Connection,
        now_ms: int,
        kind: EntryKind,
        parts: Sequence[Part],
        *,
        id: str | None = None,
        gift_minor: int = 0,
        through: Sequence[str] | None = None,
    ) -> None:
        """Book an entry, unless it is empty. `through` has the ids of the payments that moved."""
        if not parts:
            return
        moved = [each for each in self.payments if through is None or each.id in through]
        entry = replace(
            self.next_entry(kind, id, total_of(parts)),
            provider_id=provider_ids(moved),
            tax_minor=tax_of(parts),
            gift_minor=gift_minor,
            parts=encode_parts(parts),
        )
        self.left = combined(self.left, parts)
        self.entries.append(book(conn, entry, now_ms))
        self.save_owed(conn)

    def next_entry(self, kind: EntryKind, id: str | None, total_minor: int) -> EntryRow:
        """It names the sale's customer and country, so that their sums come out even."""
        empty = {"tax_minor": 0, "gift_minor": 0, "parts": "[]", "number": len(self.entries)}
        return replace(self.entries[0], kind=kind, id=id, total_minor=total_minor, **empty)

    def save_owed(self, conn: sa.Connection) -> None:
        if (payment := self.payment).due_on:
            payment.owed_minor = 0 if payment.passed_to else self.unsettled_minor
            changed = payments.update().filter_by(id=payment.id)
            conn.execute(changed.values(owed_minor=payment.owed_minor))

    def reverse(self, conn: sa.Connection, now_ms: int) -> None:
        """Take all that is left off the books, but for money that a dispute keeps on a card."""
        gone = self.sale_left()
        if stuck := sum(each.held_minor for each in self.payments):
            gone = take_amount(gone, max(0, total_of(gone) - stuck))
        self.add(conn, now_ms, "reversal", negated(gone), gift_minor=-self.gift_minor)

    def cancel(self, conn: sa.Connection, now_ms: int) -> None:
        """A revision may book a prepaid order early. It then ends without a payment_reversal."""
        if self.payment.method == "prepaid":
            self.reverse(conn, now_ms)


def provider_ids(some: Sequence[PaymentRow]) -> str | None:
    return " ".join(each.provider_id for each in some if each.provider_id) or None


def account_of(conn: sa.Connection, order_id: str, run: int) -> Account | None:
    """None until its sale is booked."""
    return accounts_of(conn, {order_id: run}).get(order_id)


def accounts_of(conn: sa.Connection, runs: Mapping[str, int]) -> dict[str, Account]:
    own = load(conn, PaymentRow, payments.c.id, [payment_id(*each) for each in runs.items()])
    kept_ids = {id for payment in own for id in payment.kept or ()}
    kept = {row.id: row for row in load(conn, PaymentRow, payments.c.id, kept_ids)}
    order_ids = {payment.order_id for payment in (*own, *kept.values())}
    booked = defaultdict[str, list[EntryRow]](list)
    for entry in sorted(load(conn, EntryRow, entries.c.order_id, order_ids), key=_in_turn):
        booked[payment_id(entry.order_id, entry.run)].append(entry)
    notes = defaultdict[str, list[CreditNoteRow]](list)
    for note in load(conn, CreditNoteRow, credit_notes.c.order_id, order_ids):
        notes[note.order_id].append(note)

    def account(payment: PaymentRow) -> Account:
        chain = [*(kept[id] for id in payment.kept or ()), payment]
        return Account(
            chain,
            sorted((note for each in chain for note in notes[each.order_id]), key=_by_time),
            booked[payment.id],
            [entry for each in chain for entry in booked[each.id] if entry.kind == "received"],
        )

    return {payment.order_id: account(payment) for payment in own if booked[payment.id]}


def _in_turn(entry: EntryRow) -> int:
    return entry.number


def _by_time(note: CreditNoteRow) -> tuple[int, str]:
    return note.at_ms, note.id
