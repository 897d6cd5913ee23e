"""The ledger rows of a local tool, which go with the tool's own transaction."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import sqlalchemy as sa

from phaseboard.storage.database import RIDER
from phaseboard.tools import ledger
from phaseboard.tools.call import Call
from phaseboard.tools.journal import Journal
from phaseboard.tools.ledger import Addition, Again


class LocalRow:
    """If it is not `written`, and not `in_doubt`, the try has changed nothing."""

    __slots__ = ("abandoned", "addition", "in_doubt", "journal", "written")

    def __init__(self, journal: Journal, addition: Addition) -> None:
        self.journal, self.addition = journal, addition
        self.written = self.in_doubt = self.abandoned = False

    def end(self, *, failed: bool) -> None:
        """A thread that goes on after a failure can commit nothing more."""
        with self.journal.lock:
            self.abandoned = failed
            self.journal.unread |= self.in_doubt


class _Rider:
    def __init__(self, local_rows: list[LocalRow]) -> None:
        self._rows = local_rows

    def write(self, conn: sa.Connection) -> None:
        for row in self._rows:
            with row.journal.lock:
                if row.abandoned or row.journal.closed or row.journal.unread:
                    raise Again
                row.in_doubt = not row.written
        if not ledger.insert(conn, [row.addition for row in self._rows if not row.written]):
            for row in self._rows:
                row.in_doubt = False
            raise Again

    def committed(self) -> None:
        for row in self._rows:
            with row.journal.lock:
                if not row.written and not row.abandoned:
                    row.journal.written(row.addition)
                    row.written, row.in_doubt = True, False


@contextmanager
def riding(calls: Sequence[Call]) -> Iterator[None]:
    token = RIDER.set(_Rider([call.local_row for call in calls if call.local_row]))
    try:
        yield
    finally:
        RIDER.reset(token)
