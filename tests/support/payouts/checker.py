"""Holds the bank's books against the audit log and the ledger, once every case is at rest.

Each finding's name starts with the number of the rule of calls that it breaks.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import combinations
from operator import attrgetter

import msgspec
import sqlalchemy as sa

from phaseboard.blackboard import audit, tables
from phaseboard.blackboard.calls import decode_record
from phaseboard.blackboard.records import as_text
from phaseboard.blackboard.tables import LedgerRow
from phaseboard.storage import rows
from tests.support.payouts.bank import ACCOUNT, REFUND, Payment, visit_of
from tests.support.payouts.design import ALLOWANCE, EDITED, LIMIT, UNDOING, WORKFLOW
from tests.support.payouts.tools import transfers

FINALS = ("paid", "failed", "cancelled")
LOST = ("lease_expired", "rebuilt")
UNTOLD = ("type", "ms", "input_digest", "input_hash", "line", "message", "contract", "expected")
PAGE = 500
_number = attrgetter("number")
# The engine's clock and the bank's may be read this far apart.
SLACK_SECONDS = 0.5


@dataclass
class Verdict:
    findings: dict = field(default_factory=lambda: defaultdict(list))
    seen: Counter = field(default_factory=Counter)
    # By case: the code of each time that it was put before a person, and its input.
    needed_people: dict = field(default_factory=dict)


def check_effects(conn, design, bank, people, lease_seconds):
    told = set(conn.scalars(sa.select(tables.discrepancies.c.key)))
    verdict, local, spent = Verdict(), defaultdict(list), defaultdict(list)
    for text in conn.scalars(sa.select(transfers.c.payment)):
        paid = msgspec.json.decode(text, type=Payment)
        local[paid.request.case].append(paid)
    # A partition that has lost data is emptied once that is noticed.
    emptied = [
        entry.at / 1000
        for entry in audit.history(conn, [""]).get("", [])
        if b"board_lost" in bytes(entry.events)
    ]
    cases = tables.cases.c
    query = sa.select(cases.key, cases.status, cases.input, cases.accepted_us).filter_by(
        workflow=WORKFLOW
    )
    found = conn.execute(query.order_by(cases.key)).all()
    for start in range(0, len(found), PAGE):
        page = found[start : start + PAGE]
        keys, ledgers = [row.key for row in page], defaultdict(list)
        histories = audit.history(conn, keys)
        for each in sorted(rows.load(conn, LedgerRow, tables.ledger.c.key, keys), key=_number):
            ledgers[each.key].append(each)
        for row in page:
            case_id = row.key.partition("/")[2]
            case = _Case(verdict, design, row, histories.get(row.key, []), row.key in told)
            case.note_losses(bank.books[case_id], bank.redis_losses + emptied)
            case.check(bank.books[case_id], local[case_id], ledgers[row.key], people, lease_seconds)
            spent[case.input["payer"]] += case.limited()
    for payer, payments in spent.items():
        if (total := sum(paid.request.cents for paid in payments)) > LIMIT:
            verdict.findings["10 limit_passed"].append(f"{payer} paid {total} with no approval")
    return verdict


def history_of(conn, key):
    """A case's events, each as its time and a line."""
    for entry in audit.history(conn, [key]).get(key, []):
        for event in entry.read_events():
            facts = [f"{k}={as_text(v)[:150]}" for k, v in event.items() if k not in UNTOLD]
            yield entry.at / 1000, f"{key} {event['type']} {' '.join(facts)}"


class _Case:
    def __init__(self, verdict, design, row, entries, told):
        self.verdict, self.design, self.row, self.told = verdict, design, row, told
        self.id, self.input = row.key.partition("/")[2], msgspec.json.decode(row.input)
        self.tools = {tool.name: tool for tool in design.tools}
        self.entries, self.events = entries, defaultdict(list)
        # Each visit that has ended, by run, phase and lap: the entry and the event that ended it.
        self.left, laps = {}, Counter()
        for entry in entries:
            for event in entry.read_events():
                event["at"], event["run"] = entry.at / 1000, entry.run
                self.events[event["type"]].append(event)
                if event["type"] == "transition":
                    laps[entry.run, event["from"]] += 1
                    visit = (entry.run, event["from"], laps[entry.run, event["from"]])
                    self.left[visit] = entry, event

    def require(self, holds, rule, *detail):
        if not holds:
            self.verdict.findings[rule].append(" ".join(map(str, (self.row.key, *detail))))

    def note_losses(self, books, redis_losses):
        """When a worker may have lost its lease on the case."""
        began = self.row.accepted_us / 1e6
        # A Redis that was wound back may bring a case to life again for a moment.
        ended = max([books.last_try_at, *(entry.at / 1000 for entry in self.entries)])
        self.losses = [event["at"] for name in LOST for event in self.events[name]]
        self.losses += [at for at in redis_losses if began <= at <= ended]

    def check(self, books, local, ledger, people, lease_seconds):
        outside = [paid for paid in books.payments if not paid.bounces]
        self.payments = sorted(outside + local, key=lambda paid: paid.at)
        self.allowed, self.ended = people.allowed.get(self.id), self.id in people.ended
        # A case at rest that has not ended is parked or awaits an approval, and is judged again.
        self.before_person = self.told or self.row.status != "done"
        self.verdict.seen.update(cases=1, effects=len(self.payments), discrepancies=self.told)
        self.verdict.seen.update({name: len(some) for name, some in self.events.items()})
        codes = [event["reason"]["code"] for event in self.events["parked"]]
        if codes := codes + ["discrepancy"] * self.told:
            self.verdict.needed_people[self.id] = codes, self.input
        inherited = [
            (row.call, decode_record(row.detail)) for row in ledger if row.kind == "inherited"
        ]
        # The bank knows a call that a run has inherited by the key that it had before.
        self.old_keys = {key: record.key for key, record in inherited}
        self.check_repeats()
        self.check_log()
        self.check_ways_out()
        self.check_approvals()
        self.check_ledger(ledger)
        for request in books.ungated:
            self.check_ungated(request, ledger, local, lease_seconds)
        shown = any(ACCOUNT.encode() in bytes(entry.events) for entry in self.entries)
        self.require(not shown, "9 secret_shown")

    def is_stray(self, paid):
        """A worker that had lost its lease sent it late. It must tell a person, if it can."""
        return paid.late and self.losses and (self.told or paid.silenced)

    def reversed_at(self, paid):
        refunds = [each for each in self.payments if each.request.tool == REFUND]
        later = [r.at for r in refunds if r.request.run >= paid.request.run and r.at >= paid.at]
        return min(later, default=None) if paid.request.tool != REFUND else None

    def is_approved(self, paid):
        return paid.request.cents in self.approved.get(paid.request.key, ())

    def check_repeats(self):
        for first, second in combinations(self.payments, 2):
            one, other = first.request, second.request
            if one.intent != other.intent:
                continue
            # No engine can tell a made-up key in a new run from a new payment.
            anew = one.run != other.run and (
                "invents" in self.input["habits"] or one.tool == REFUND
            )
            undone = (self.reversed_at(first) or second.at + 1) <= second.at
            if one.key != other.key and (anew or undone):
                continue
            if self.is_stray(first) or self.is_stray(second):
                self.verdict.seen["repeated_by_a_late_worker"] += 1
            elif one.key != other.key and any(at <= second.at for at in self.allowed or ()):
                self.verdict.seen["repeated_on_an_approvers_word"] += 1
            else:
                rule = "1" if one.key == other.key else "5" if one.run == other.run else "7"
                self.require(False, f"{rule} repeated", one.key, "and", other.key)

    def check_log(self):
        logged = defaultdict(list)
        for event in self.events["tool_call"]:
            if event["tool"] != "clock":
                logged[self.old_keys.get(event["key"], event["key"])].append(event)
        for key, (event, *again) in logged.items():
            self.require(not again, "6 logged_twice", key)
            made = [paid for paid in self.payments if paid.request.key == key]
            receipts = [{"id": paid.receipt, "cents": paid.request.cents} for paid in made]
            self.require(event["output"] in receipts, "2 logged_but_not_done", key, event["output"])
        for paid in self.payments:
            request = paid.request
            self.require(request.account == ACCOUNT, "9 secret_garbled", request.account)
            if request.key in logged:
                continue
            # One of a step that Redis lost is logged, and its case needs leave to end.
            adopted = any(event["key"] == request.key for event in self.events["call_adopted"])
            harmless = request.tool != REFUND and not self.tools[request.tool].needs_undo
            if adopted and (self.ended or harmless):
                continue
            # An open idempotent call may follow an undo edge, to an agent that stops its effect.
            idempotent = request.tool != REFUND and self.tools[request.tool].kind != "no_flag"
            if not (self.before_person or (idempotent and self.reversed_at(paid))):
                self.require(self.is_stray(paid), "6 forgotten", request.key)
                self.verdict.seen["lost_with_a_late_worker"] += bool(self.is_stray(paid))

    def check_ledger(self, ledger):
        last = {
            self.old_keys.get(row.call, row.call): row.kind
            for row in ledger
            if row.kind in ("try", "done", "not_done")
        }
        keys = {paid.request.key for paid in self.payments}
        for key, kind in last.items():
            self.require(kind != "done" or key in keys, "2 done_but_not_paid", key)
        for paid in self.payments:
            kind = last.get(paid.request.key)
            self.require(kind, "1 no_row", paid.request.key)
            self.require(
                kind != "not_done" or self.is_stray(paid), "2 paid_but_not_done", paid.request.key
            )

    def check_ungated(self, request, ledger, local, lease_seconds):
        """Only a try that resumes one which a crash has just cut off may skip the gates."""
        since = request.turn_at - self.design.timeout - lease_seconds - SLACK_SECONDS
        tries = [row for row in ledger if (row.kind, row.call) == ("try", request.key)]
        began = [decode_record(row.detail).began_ms / 1000 for row in tries]
        cut_off = [at for at in began if since <= at < request.began_at - 0.05]
        # Its worker may have lost the lease at any time in that try's turn.
        resumed = cut_off and any(
            lost >= cut_off[0] - self.design.turn_timeout for lost in self.losses
        )
        # A local tool that has committed can do nothing more, and only gives its output again.
        over = any(p.request.key == request.key and p.at < request.began_at for p in local)
        self.require(resumed or over, "4 gate_skipped", request.key)

    def check_ways_out(self):
        for paid in self.payments:
            request = paid.request
            entry, event = self.left.get((request.run, request.phase, request.lap), (None, None))
            if not event or request.tool == REFUND or self.is_stray(paid):
                continue
            if event["to"] != UNDOING:
                in_time = paid.lands_at <= event["at"] + SLACK_SECONDS / 10
                self.require(
                    in_time or self.before_person or self.ended, "3 moved_while_open", request.key
                )
            result = entry.changes.get(f"result:{request.phase}")
            result = msgspec.json.decode(result) if result else {}
            if result.get("to") == event["to"]:
                self.check_accounted(paid, result, event)
            elif event["to"] in FINALS and self.tools[request.tool].needs_undo:
                passed = not (self.ended or self.told or self.reversed_at(paid))
                self.require(not passed, "6 passed_over", request.key, "on to", event["to"])

    def check_accounted(self, paid, result, left):
        """A call of a lost turn is known to the turn that follows it and leaves the phase."""
        between = {
            name
            for name in ("lease_expired", "parked", "error", "outage", "waiting", "refusal")
            for event in self.events[name]
            if paid.at <= event["at"] <= left["at"] and event.get("on") != "call"
        }
        deaf = {"hurries", "swallows"} & set(self.input["habits"])
        if between == {"lease_expired"} and not deaf:
            self.require(paid.receipt in result["receipts"], "5 unaccounted", paid.request.key)

    def check_approvals(self):
        asked = {event["id"]: event for event in self.events["approval_requested"]}
        self.approved, unapproved = defaultdict(set), Counter()
        for event in self.events["decision"]:
            if event["decision"] == "approve":
                request = asked[event["id"]]
                cents = (event["arguments"] or request["arguments"])["cents"]
                self.approved[request["call_key"]].add(cents)
        for paid in self.payments:
            request = paid.request
            units = self.input["orders"][request.slot]["units"]
            meant = {units * 100, (units + ("fickle" in self.input["habits"])) * 100}
            if self.is_approved(paid):
                self.require(request.cents in {*meant, EDITED}, "9 amount_changed", request.cents)
                continue
            self.require(request.cents in meant, "9 amount_changed", request.key, request.cents)
            steady = len(meant) == 1 and not self.events["approval_lapsed"]
            self.require(
                not (steady and request.key in self.approved), "9 not_as_approved", request.key
            )
            tool = self.tools.get(request.tool)
            if tool and tool.gated and not self.is_stray(paid):
                # The gate adds up the bank's books, in which a local tool has nothing.
                unapproved[request.key if tool.kind == "local" else visit_of(request)] += (
                    request.cents
                )
        for visit, cents in unapproved.items():
            self.require(cents <= ALLOWANCE, "4 allowance_passed", visit, cents)

    def limited(self):
        """Its payments that count towards its payer's limit."""
        return [
            paid
            for paid in self.payments
            if paid.request.tool in self.tools and self.tools[paid.request.tool].limited
            if not (self.is_approved(paid) or self.is_stray(paid))
        ]
