"""Rows are stored alike whether there are few or enough for COPY."""

import pytest
import sqlalchemy as sa

from phaseboard.blackboard.tables import LedgerRow, ledger
from phaseboard.storage import appending, rows
from phaseboard.storage.database import Database

AWKWARD = '\\N\t"é\\\\"\r\n\\.\n🙂'


@pytest.mark.parametrize("count", [3, 2 * appending.COPY_ROWS])
def test_taken_keys_are_skipped_and_the_transaction_goes_on(database_url, count):
    made = [LedgerRow(f"w/{n:03}", 1, "try", "", f"{n}{AWKWARD}") for n in range(4 * count)]
    first, free, third, last = (made[n * count : (n + 1) * count] for n in range(4))
    rival = LedgerRow(first[1].key, 1, "fence", "", "{}")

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
