"""A call with effects as the stores hold it: its record on the board, and its rows in the ledger.

The ledger is only ever added to, and numbers each case's rows from 1. A case knows how many it
has read, and its worker writes the next. So whoever is late, or works from a Redis that was wound
back, finds that number taken.
"""

from typing import Literal

import msgspec
import sqlalchemy as sa

from phaseboard.blackboard.case_hash import CaseHash
from phaseboard.blackboard.records import as_text
from phaseboard.blackboard.tables import LedgerKind, LedgerRow, ledger
from phaseboard.storage import rows

# new: nothing has happened, or nothing came of it. asked: a person has the call.
# begun: it may have taken effect. pending: it waits for something, and is polled.
# unknown: only a person can find out. done: it took effect, and has its output.
CallState = Literal["new", "asked", "begun", "pending", "unknown", "done"]
OPEN = ("begun", "pending", "unknown")


class Record(msgspec.Struct, omit_defaults=True, frozen=True, gc=False):
    state: CallState = "new"
    tool: str = ""
    # JSON
    arguments: str = ""
    output: str = ""
    proposed: str = ""  # what the agent asked for, where an approval fixed other arguments
    spends: str = ""  # of limits

    approval: str = ""  # the id of the request
    approved: bool = False
    tries: int = 0
    try_id: str = ""
    began_ms: int = 0
    start_ms: int = 0  # within how long of that its tool starts, or never does
    # Why its last try may still be at work: its worker was lost, whoever awaited it gave up, or it
    # has outlasted its turn and will report.
    alive: Literal["", "lost", "cancelled", "running"] = ""
    earlier_ms: int = 0  # until when a try before the last may be
    after_open: bool = False  # its last try began while the call was open
    cause: str = ""  # why it is open
    # The next turn must repeat it before it uses a new key and, if "unseen", before it leaves.
    owed: Literal["", "seen", "unseen"] = ""
    # Its outcome has yet to reach the ledger.
    untold: bool = False
    # For a call of a visit that Redis lost, until the case is there again: how it holds the case.
    ahead: str = ""
    # For a call that this run inherited, the key that it had.
    key: str = ""
    # In the row of an outcome that an approver gave: when.
    said_ms: int = 0
    # For what an agent remembers: the calls that were made to produce it.
    covers: tuple[str, ...] = ()

    @property
    def is_waiting(self) -> bool:
        """Whether it is pending for all that is known, as its last poll was seen to end."""
        return self.state == "pending" and not self.alive


decode_record = msgspec.json.Decoder(Record).decode


def visit_prefix(case_key: str, case: CaseHash) -> str:
    """What the keys of the calls of this visit to the phase start with."""
    if not (lap := case.lap):  # a run that began in Redis format 1 keeps that format's keys
        return f"{case_key}/{case.run}/{case.visit}/"
    return f"{case_key}/{case.run}/{case.phase}/{lap}/"


def tool_of(key: str, prefix: str) -> str:
    return key[len(prefix) :].partition("[")[0]


def phase_of(key: str, case_key: str) -> str:
    return key[len(case_key) :].split("/", 3)[2]


def run_prefix(case_key: str, run: int) -> str:
    return f"{case_key}/{run}/"


def present_calls(case_key: str, case: CaseHash) -> dict[str, Record]:
    """The stored calls of this visit to the phase by key, each with its tool."""
    prefix = visit_prefix(case_key, case)
    return {
        key: msgspec.structs.replace(decode_record(text), tool=name)
        for key, text in case.calls().items()
        if key.startswith(prefix) and not (name := tool_of(key, prefix)).startswith("memo:")
    }


def rows_after(conn: sa.Connection, key: str, number: int) -> list[LedgerRow]:
    query = sa.select(ledger).where(ledger.c.key == key, ledger.c.number > number)
    return rows.select(conn, LedgerRow, query.order_by(ledger.c.number))


def rows_of_call(conn: sa.Connection, key: str, call: str) -> list[LedgerRow]:
    query = sa.select(ledger).filter_by(key=key, call=call).order_by(ledger.c.number)
    return rows.select(conn, LedgerRow, query)


def add_rows(conn: sa.Connection, key: str, added: list[tuple[LedgerKind, str, Record]]) -> None:
    """After whatever the case has. If another writer is quicker, the transaction runs again."""
    last = rows.highest(conn, ledger.c.key, ledger.c.number, [key]).get(key, 0)
    numbered = [
        LedgerRow(key, number, kind, call, as_text(record))
        for number, (kind, call, record) in enumerate(added, last + 1)
    ]
    rows.insert(conn, ledger, numbered)
