"""The one checker of the six promises in docs/guarantees.md.

It judges a system at rest by its SQL alone: the register, the audit log, the shop's ledgers and
the sandbox provider's own books. Each table is read as one stream sorted by case, so memory does
not grow with the number of cases.
"""

import heapq
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import groupby
from operator import itemgetter

import msgspec
import sqlalchemy as sa

from phaseboard.blackboard import tables as board_tables
from phaseboard.blackboard.scrubbing import ERASED
from phaseboard.blackboard.verification import verify
from phaseboard.contracts.statuses import SETTLED
from phaseboard.ext.values import from_minor
from phaseboard.shop.books.reconcile import reconcile
from phaseboard.shop.fulfillment.tables import shipments
from phaseboard.shop.inventory.tables import movements, products
from phaseboard.shop.orders.tables import orders
from phaseboard.shop.payment.providers.tables import sandbox_payments
from phaseboard.shop.payment.tables import payments
from phaseboard.storage.database import Database
from phaseboard.storage.rows import Key
from tests.support.servers import eventually

SHOWN_PER_RULE = 3
ORDER = "order/"
# Any other finding of `audit verify` breaks the sixth.
_PROMISE_OF = {"case_missing": 1, "illegal_transition": 2, "run_revived": 2, "not_approved": 3}


@dataclass
class Told:
    """What clients were told of orders, by id."""

    accepted: set = field(default_factory=set)
    cancelled: set = field(default_factory=set)  # a cancel was answered with 202
    ended: dict = field(default_factory=dict)  # the final phase that was shown
    decided: dict = field(default_factory=dict)  # "approve" or "reject" was taken
    refunded: dict = field(default_factory=dict)  # the sum of refunds taken, in minor units
    committed_late: set = field(default_factory=set)  # a worker's commit was taken after its lease


class BrokenPromises(AssertionError):
    def __init__(self, counts, examples):
        self.counts = counts  # by rule, such as "4 charged_twice"
        lines = (f"{rule} x{n}: {'; '.join(examples[rule])}" for rule, n in sorted(counts.items()))
        super().__init__("\n".join(lines))


def check_promises(database_url, audit_key, told=None):
    """Raise BrokenPromises, or return counts of what was checked. The archive must be current."""
    database = Database(database_url)
    try:
        with database.snapshot() as conn:
            return _Checker(conn, told or Told()).run(audit_key)
    finally:
        database.close()


def check_board(board, told=None):
    """For a TestBoard."""
    board.wait(board.engine.catch_up())
    seen = check_promises(board.config.database_url, board.config.audit_key, told)
    if "order" in board.app.workflows:
        board.wait(check_ledgers(board.engine))
    return seen


async def check_ledgers(engine):
    """The shop's own reconciliation. The provider's books are check_promises's to compare."""
    if findings := await reconcile(engine, provider_days=0):
        rule = "5 not_reconciled"
        raise BrokenPromises({rule: len(findings)}, {rule: map(str, findings[:SHOWN_PER_RULE])})


def check_system(system, told=None, timeout=60):
    """For a System with the order workflow, once its orders have come to rest."""
    url = system.settings.get("database_url") or f"sqlite:///{system.data / 'phaseboard.db'}"
    key = system.settings.get("audit_key") or (system.data / "audit.key").read_text().strip()

    def kept():
        statuses = system.client.summary()["statuses"]  # which also brings the archive up to date
        assert statuses.keys() <= set(SETTLED), f"orders still move: {statuses}"
        return check_promises(url, key.encode(), told)

    return eventually(kept, timeout, interval=0.25)


class _Checker:
    def __init__(self, conn, told):
        self.conn, self.told = conn, told
        self.seen, self.broken, self.examples = Counter(), Counter(), defaultdict(list)
        self.on_hand, self.reserved, self.held, self.groups = (Counter() for _ in range(4))
        stored = conn.execute(sa.select(board_tables.workflow_tables))
        self.tables = {row.name: msgspec.json.decode(row.definition) for row in stored}
        self.key = ""
        self.present = set(sa.inspect(conn).get_table_names())  # without orders, none of the shop's

    def require(self, holds, rule, detail=""):
        if not holds:
            self.broken[rule] += 1
            if self.broken[rule] <= SHOWN_PER_RULE:
                self.examples[rule].append(f"{self.key} {detail}".strip())

    def run(self, audit_key):
        for finding in verify(self.conn, audit_key).findings:
            self.require(
                False, f"{_PROMISE_OF.get(finding.code, 6)} {finding.code}", finding.message
            )
        found = 0
        for key, rows in self.by_case():
            self.key = key
            self.count_movements(rows["movements"])
            if not rows["cases"]:
                # A web shop's order may be put on hold before it is accepted.
                kept = {table for table, some in rows.items() if some} - {"orders"}
                self.require(key in ("", ORDER) or not kept, "1 not_in_register", kept)
                self.seen.update(e["type"] for entry in _entries(rows) for e in entry["events"])
                continue
            [case] = rows["cases"]
            events = self.check_history(case, _entries(rows))
            if self.key.startswith(ORDER):
                order_id = self.key.removeprefix(ORDER)
                found += order_id in self.told.accepted
                self.check_money(case, rows)
                self.check_goods(case, rows)
                self.check_effects_logged(case, rows, events)
                self.check_told(order_id, case, events)
        self.key = ""
        self.require(found == len(self.told.accepted), "1 lost", len(self.told.accepted) - found)
        self.check_stock()
        self.check_archive()
        if self.broken:
            raise BrokenPromises(self.broken, self.examples)
        return self.seen or Counter(cases=0)

    def by_case(self):
        streams = (
            self.stream(board_tables.cases.c.key, ""),
            self.stream(board_tables.audit.c.key, "", board_tables.audit.c.seq),
            self.stream(orders.c.id, ORDER),
            *(
                self.stream(table.c.order_id, ORDER)
                for table in (payments, movements, shipments, sandbox_payments)
            ),
        )
        for key, found in groupby(heapq.merge(*streams, key=itemgetter(0)), itemgetter(0)):
            rows = defaultdict(list)
            for _, table, row in found:
                rows[table].append(row)
            yield key, rows

    def stream(self, column, prefix, *then):
        if column.table.name not in self.present:
            return
        by_bytes = column if self.conn.dialect.name == "sqlite" else sa.collate(column, "C")
        by_bytes = column if column.type is Key else by_bytes.nulls_first()
        query = sa.select(column.table).order_by(by_bytes, *then)
        for row in self.conn.execute(query.execution_options(yield_per=500)).mappings():
            yield prefix + (row[column.name] or ""), column.table.name, row

    def check_history(self, case, entries):
        """What `audit verify` leaves open, for any workflow. Returns the events of the last run."""
        require, status = self.require, case["status"]
        self.seen.update(("cases", case["phase"], status))
        self.groups[case["table_name"], case["phase"], status] += 1
        require(status in SETTLED, "1 stuck", f"{status} in {case['phase']}")
        require(status != "waiting" or case["waiting_on"], "1 waits_for_nothing")
        require(status != "parked" or case["problem"], "1 parked_without_reason")

        run, phases, last_run, called = 0, {}, [], set()
        for entry in entries:
            self.seen.update(event["type"] for event in entry["events"])
            require(entry["actor"], "6 no_actor")
            if entry["version"] and entry["run"] != run:
                run, last_run = entry["run"], []
                phases = self.tables[entry["changes"].get("table", case["table_name"])]["phases"]
            last_run += entry["events"]
            for event in entry["events"]:
                if event["type"] == "transition" and (step := phases.get(event["from"])):
                    anyone = event["to"] in (step.get("undo"), step.get("on_deadline"))
                    require(anyone or entry["actor"] == step.get("agent"), "2 wrong_agent", event)
                elif event["type"] == "tool_call" and event.get("key", ERASED) != ERASED:
                    require(event["key"] not in called, "4 called_twice", event["key"])
                    called.add(event["key"])
        final = phases.get(case["phase"], {}).get("final", False)
        require(final == (status == "done"), "1 wrong_status", status)
        decisions = Counter(event["id"] for event in last_run if event["type"] == "decision")
        require(max(decisions.values(), default=0) <= 1, "6 decided_twice")
        return last_run

    def check_money(self, case, rows):
        require, phase = self.require, case["phase"]
        taken = [row for row in rows["sandbox_payments"] if row["state"] == "succeeded"]
        charged = sum(row["amount_minor"] for row in taken)
        refunded = sum(sum(row["refunds"].values()) for row in taken)
        self.seen.update(charges=len(taken), refunded_charges=bool(refunded))
        ours = {row["provider_id"] for row in rows["payments"]}
        require(len(taken) <= case["run"], "4 charged_twice", len(taken))
        require(all(row["id"] in ours for row in taken), "4 charge_unknown_to_us")
        require(refunded <= charged, "4 refunded_too_much")
        # What a gift card or a revised order has paid is for the reconciliation to compare.
        stated = msgspec.json.decode(case["input"]) if taken and case["run"] == 1 else {}
        in_part = stated.get("difference") or stated.get("payment", {}).get("gift_card")
        for row in taken:
            total = f"{from_minor(row['amount_minor'], row['currency']):f} {row['currency']}"
            require(case["run"] > 1 or in_part or total == case["amount"], "3 wrong_amount", total)
        if case["status"] != "done" or any(
            not name.startswith("sandbox") for name in ours - {None}
        ):
            return
        booked = [
            sum(row[f"{n}_minor"] for row in rows["payments"]) for n in ("charged", "refunded")
        ]
        require(booked == [charged, refunded], "4 books_differ", f"{booked} {charged} {refunded}")
        if phase == "confirmation":
            owed = [row for row in rows["payments"] if not row["reversed"]]
            require(len(owed) == 1, "4 not_one_payment", len(owed))
            by_card = any(row["method"] == "card" and row["amount_minor"] for row in owed)
            require(not by_card or taken, "4 shipped_unpaid")
            promised = self.told.refunded.get(self.key.removeprefix(ORDER), refunded)
            require(not by_card or refunded == promised, "4 refund_differs", refunded)
        elif not rows["shipments"] and not any(row["passed_to"] for row in rows["payments"]):
            disputed = sum(row["disputed_minor"] for row in taken)
            frozen = any(row["dispute"] == "open" for row in taken)
            require(frozen or charged <= refunded + disputed, "5 money_kept", charged - refunded)

    def count_movements(self, movements):
        for movement in movements:
            for sku, (on_hand, reserved) in movement["lines"].items():
                self.on_hand[sku] += on_hand
                self.reserved[sku] += reserved

    def check_goods(self, case, rows):
        require, phase = self.require, case["phase"]
        [order] = rows["orders"] or [{"held": {}, "wanted": None}]
        self.held.update(order["held"])
        wanted = Counter(order["wanted"] or {})
        shipped, holds, reserved = Counter(), Counter(), Counter()
        for shipment in rows["shipments"]:
            shipped.update(shipment["lines"])
        for movement in rows["movements"]:
            for sku, (_, units) in movement["lines"].items():
                holds[sku] += units
                reserved[sku] += max(units, 0)
        self.seen["shipments"] += len(rows["shipments"])
        require(holds == Counter(order["held"]), "5 ledger_differs", holds)
        require(case["run"] > 1 or reserved <= wanted, "4 reserved_twice", reserved)
        require(shipped <= wanted, "4 shipped_twice", shipped)
        if case["status"] == "done":
            require(not +holds, "5 stock_held", holds)
            require(phase != "failed" or not shipped, "5 failed_but_shipped")
            require(phase != "cancelled" or not shipped, "5 cancelled_but_shipped")
            require(phase != "confirmation" or shipped or not wanted, "4 not_shipped")

    def check_effects_logged(self, case, rows, events):
        calls = {event["tool"] for event in events if event["type"] == "tool_call"}
        shipped = sum(event["type"] == "shipment" for event in events) + ("ship_order" in calls)
        if case["phase"] == "confirmation":
            paid = calls & {"charge_card", "record_payment"}
            self.require("reserve_stock" in calls and paid, "6 effect_not_logged", calls)
            self.require(shipped >= len(rows["shipments"]), "6 shipment_not_logged")
        elif case["status"] == "done" and case["run"] == 1:
            charged = any(row["charged_minor"] for row in rows["payments"])
            self.require(not charged or "reverse_payment" in calls, "6 refund_not_logged")
            self.require(not rows["movements"] or "release_stock" in calls, "6 release_not_logged")
            self.require(case["reason"], "6 no_reason")

    def check_told(self, order_id, case, events):
        require, told, phase = self.require, self.told, case["phase"]
        require(told.ended.get(order_id, phase) == phase, "1 outcome_changed", phase)
        require(order_id not in told.committed_late, "2 moved_without_lease")
        if order_id in told.cancelled:
            # It may have failed by itself before the cancel reached it.
            require(phase in ("cancelled", "failed"), "5 cancel_ignored", phase)
        if decision := told.decided.get(order_id):
            logged = [event["decision"] for event in events if event["type"] == "decision"]
            require(decision in logged, "6 decision_not_logged")
            require(decision == "approve" or phase != "confirmation", "3 rejection_ignored")
        asked = any(event["type"] == "approval_requested" for event in events)
        if asked and phase == "confirmation":
            approved = any(event.get("decision") == "approve" for event in events)
            require(approved, "3 not_approved_by_a_person")

    def check_stock(self):
        if products.name not in self.present:
            return
        for row in self.conn.execute(sa.select(products)):
            self.key, sku = row.sku, row.sku
            self.require(0 <= row.reserved <= row.on_hand, "5 oversold", row.on_hand)
            ledger = (self.on_hand[sku], self.reserved[sku], self.held[sku])
            self.require(ledger == (row.on_hand, row.reserved, row.reserved), "5 stock", ledger)

    def check_archive(self):
        self.key = "the archive"
        totals = Counter()
        for row in self.conn.execute(sa.select(board_tables.totals)).mappings():
            totals[row["table_name"], row["phase"], row["status"]] += row["count"]
        placed = Counter({group: n for group, n in self.groups.items() if group[1] != "initial"})
        self.require(totals == placed, "6 totals_differ", f"{totals - placed} {placed - totals}")
        unheard = self.conn.scalar(sa.select(sa.func.count()).select_from(board_tables.outbox))
        self.require(not unheard, "6 not_yet_logged", f"{unheard} outbox rows")


def _entries(rows):
    return [entry for row in rows["audit"] for entry in msgspec.json.decode(row["entries"])]
