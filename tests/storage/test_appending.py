"""Rows are stored alike whatever they hold, and however many they are."""

import pytest
import sqlalchemy as sa

from phaseboard.blackboard.tables import LedgerRow, ledger
from phaseboard.storage import appending, rows
from phaseboard.storage.database import Database

AWKWARD = 'NULL, {"é\\"}\t\r\n%s 🙂 '


@pytest.mark.parametrize(("count", "text"), [(1, ""), (2, ""), (40, AWKWARD), (3, "a\x1fb")])
def test_values_stay_whole_and_taken_keys_are_skipped(database_url, count, text):
    made = [LedgerRow(f"w/{n:03}", n, "try", "", text) for n in range(4 * count)]
    first, free, third, last = (made[n * count : (n + 1) * count] for n in range(4))
    rival = LedgerRow(first[0].key, 0, "fence", "", "{}")

    def write(conn):
        ledger.create(conn)
        appending.append(conn, ledger, first)
        assert appending.append_new(conn, ledger, free) == [row.key for row in free]
        written = appending.append_new(conn, ledger, [*third[:2], rival, *third[2:]])
        assert sorted(written) == [row.key for row in third]
        appending.append(conn, ledger, last)

    database = Database(database_url)
    database.transact(write)
    with database.connect() as conn:
        assert rows.select(conn, LedgerRow, sa.select(ledger).order_by(ledger.c.key)) == made
        with pytest.raises(sa.exc.IntegrityError):
            appending.append(conn, ledger, last)
    database.close()
