"""Counts and amounts per phase and status, kept in step with the register."""

from collections import Counter, defaultdict
from decimal import Decimal

import sqlalchemy as sa

from phaseboard.blackboard import tables
from phaseboard.blackboard.records import INITIAL
from phaseboard.blackboard.tables import CaseProgress, TotalRow
from phaseboard.contracts.statuses import Status
from phaseboard.storage import rows

_Group = tuple[str, str, Status, str]  # table, phase, status, unit


class TotalChanges:
    """Changes to one partition's totals. The caller holds that partition's lock."""

    def __init__(self, partition: int) -> None:
        self._partition = partition
        self._counts = Counter[_Group]()
        self._amounts = defaultdict[_Group, Decimal](Decimal)

    def count(self, case: CaseProgress, sign: int) -> None:
        # Intake takes no lock, so cases that are not yet on the board are counted when asked.
        if case.phase != INITIAL:
            amount, _, unit = (case.amount or "").partition(" ")
            group = (case.table_name, case.phase, case.status, unit)
            self._counts[group] += sign
            if amount:
                self._amounts[group] += sign * Decimal(amount)

    def save(self, conn: sa.Connection) -> None:
        if not self._counts:
            return
        query = sa.select(tables.totals).where(tables.totals.c.partition == self._partition)
        for row in rows.select(conn, TotalRow, query):
            if (group := (row.table_name, row.phase, row.status, row.unit)) in self._counts:
                self._counts[group] += row.count
                self._amounts[group] += Decimal(row.amount)
        changed = [
            TotalRow(self._partition, *group, count, str(self._amounts[group]))
            for group, count in self._counts.items()
        ]
        rows.upsert(conn, tables.totals, changed)


def read(conn: sa.Connection) -> list[TotalRow]:
    """Every group that has cases."""
    return rows.select(conn, TotalRow, sa.select(tables.totals).where(tables.totals.c["count"] > 0))
