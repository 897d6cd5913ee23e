"""Counts and amounts per phase and status, kept in step with the register."""

from collections import Counter, defaultdict
from decimal import Decimal

import sqlalchemy as sa

from phaseboard.blackboard import tables
from phaseboard.blackboard.records import INITIAL
from phaseboard.storage import rows
from phaseboard.storage.rows import Row

_GROUP = ("table_name", "phase", "status", "unit")


class TotalChanges:
    """Changes to one partition's totals. The caller holds that partition's lock."""

    def __init__(self, partition: int) -> None:
        self._partition = partition
        self._counts = Counter[tuple[str, ...]]()
        self._amounts = defaultdict[tuple[str, ...], Decimal](Decimal)

    def count(self, case: Row, sign: int) -> None:
        # Intake takes no lock, so cases that are not yet on the board are counted when asked.
        if case["phase"] != INITIAL:
            amount, _, unit = (case["amount"] or "").partition(" ")
            group = (case["table_name"], case["phase"], case["status"], unit)
            self._counts[group] += sign
            if amount:
                self._amounts[group] += sign * Decimal(amount)

    def save(self, conn: sa.Connection) -> None:
        if not self._counts:
            return
        query = sa.select(tables.totals).where(tables.totals.c.partition == self._partition)
        for row in conn.execute(query).mappings():
            if (group := tuple(row[name] for name in _GROUP)) in self._counts:
                self._counts[group] += row["count"]
                self._amounts[group] += Decimal(row["amount"])
        changed = [
            dict(zip(_GROUP, group, strict=True))
            | {"partition": self._partition, "count": count, "amount": str(self._amounts[group])}
            for group, count in self._counts.items()
        ]
        rows.upsert(conn, tables.totals, changed)


def read(conn: sa.Connection) -> list[Row]:
    """Every group that has cases, with its `workflow`."""
    query = sa.select(tables.totals).where(tables.totals.c["count"] > 0)
    return [
        dict(row, workflow=row["table_name"].partition("@")[0])
        for row in conn.execute(query).mappings()
    ]
