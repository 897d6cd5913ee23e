"""Writes the call ledger. One transaction serves all the rows that are wanted at that moment."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import sqlalchemy as sa

from phaseboard.blackboard import calls, tables
from phaseboard.blackboard.batching import Batcher
from phaseboard.blackboard.board import Blackboard
from phaseboard.blackboard.calls import Record
from phaseboard.blackboard.records import as_text
from phaseboard.blackboard.tables import LedgerKind, LedgerRow
from phaseboard.contracts.interrupts import Interrupt
from phaseboard.storage import appending, rows
from phaseboard.tools import reports, spending
from phaseboard.tools.reports import Report

BATCH_BYTES = 4_000_000


class Again(Interrupt):
    """The turn did not know all about its calls. It ends, and the next begins at once."""


class TurnOver(Interrupt):
    """The agent no longer holds the case."""


class Book(Protocol):
    """One case's side of the ledger: a turn's journal."""

    case_key: str
    prefix: str  # of the keys of its present visit
    known: int  # how many rows it has read or written
    unread: bool  # there may be more

    def written(self, addition: "Addition") -> None: ...


@dataclass(slots=True)
class Addition:
    book: Book
    kind: LedgerKind
    call: str
    record: Record
    number: int = 0

    def row(self) -> LedgerRow:
        record = self.record
        if self.kind != "try":  # whose row has the rest
            record = Record(output=record.output, try_id=record.try_id)
        return LedgerRow(self.book.case_key, self.number, self.kind, self.call, as_text(record))


class _Collision(Exception):
    """Takes the whole transaction back, with what it spent of limits."""


class Ledger:
    def __init__(self, board: Blackboard) -> None:
        self._board = board
        # Gives why a limit needs a person, or None once the row is written. Raises Again if the
        # ledger has rows that its case has not read.
        self.add = Batcher[Addition, str | None](self._add, limit=BATCH_BYTES, size=_size)
        # Gives the rows that a case has not read, with a fence after them.
        self.take_over = Batcher[Book, list[LedgerRow]](
            lambda books: board.database.write(_take_over, books)
        )
        self.report = Batcher[Report, None](lambda told: board.write(reports.hear, told))

    def close(self) -> None:
        for batcher in (self.add, self.take_over, self.report):
            batcher.close()

    async def _add(self, additions: list[Addition]) -> list[str | BaseException | None]:
        while True:
            try:
                answers = await self._board.database.write(_write, additions, self._board.now_ms())
                break
            except _Collision:
                continue
            except BaseException:  # it may have committed, so nothing can be numbered after it
                for addition in additions:
                    addition.book.unread = True
                raise
        for addition, answer in zip(additions, answers, strict=True):
            if answer is None:
                addition.book.written(addition)
        return answers


def insert(conn: sa.Connection, additions: Sequence[Addition]) -> bool:
    """Write each as its case's next row. False if a number was taken: then roll back."""
    counts: dict[Book, int] = {}
    for addition in additions:
        book = addition.book
        addition.number = counts[book] = counts.get(book, book.known) + 1
    # In key order, so that two workers with the same cases cannot deadlock.
    wanted = sorted((addition.row() for addition in additions), key=lambda row: row.key)
    written = appending.append_new(conn, tables.ledger, wanted)
    if len(written) == len(wanted):
        return True
    taken = Counter(row.key for row in wanted) - Counter(written)
    for book in counts:
        book.unread |= book.case_key in taken
    return False


def _write(
    conn: sa.Connection, additions: list[Addition], now_ms: int
) -> list[str | BaseException | None]:
    answers: list[str | BaseException | None] = [
        Again() if addition.book.unread else None for addition in additions
    ]
    if limited := [n for n, each in enumerate(additions) if each.record.spends and not answers[n]]:
        spending.give_back(
            conn, [additions[n].call for n in limited if additions[n].kind == "not_done"]
        )
        tries = [n for n in limited if additions[n].kind == "try"]
        wanted = [reports.wanted(additions[n].call, additions[n].record) for n in tries]
        for n, reason in zip(tries, spending.spend(conn, wanted, now_ms), strict=True):
            answers[n] = reason
    if not insert(conn, [each for each, no in zip(additions, answers, strict=True) if not no]):
        raise _Collision
    return answers


def _take_over(conn: sa.Connection, books: list[Book]) -> list[list[LedgerRow]]:
    ledger, keys = tables.ledger, sorted({book.case_key for book in books})
    last = rows.highest(conn, ledger.c.key, ledger.c.number, keys)
    fences = {key: LedgerRow(key, last.get(key, 0) + 1, "fence", "", "{}") for key in keys}
    # If a late worker is quicker to a number, the transaction runs again and finds its row.
    rows.insert(conn, ledger, list(fences.values()))
    return [
        [row for row in calls.rows_after(conn, key, book.known) if _is_news(conn, book, row)]
        if last.get(key := book.case_key, 0) > book.known
        else [fences[key]]
        for book in books
    ]


def _is_news(conn: sa.Connection, book: Book, row: LedgerRow) -> bool:
    """A wound-back Redis may have had a call of a past visit tried again, under its key."""
    if row.kind != "try" or row.call.startswith(book.prefix):
        return True
    of_call = calls.rows_of_call(conn, row.key, row.call)
    read = [each.kind for each in of_call if each.number <= book.known]
    return read[-1:] in ([], ["not_done"], ["inherited"])


def _size(addition: Addition) -> int:
    return 4000 + len(addition.record.arguments) + len(addition.record.output)
