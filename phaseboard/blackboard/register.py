"""The register of cases in SQL. A case is accepted when it has a row here."""

import zlib
from collections.abc import Sequence
from typing import Literal

import msgspec
import sqlalchemy as sa

from phaseboard.blackboard import audit, tables
from phaseboard.blackboard.config import Config
from phaseboard.blackboard.records import INITIAL, CaseKey, Submission
from phaseboard.blackboard.tables import CasePlace, CaseProgress, NewCase
from phaseboard.blackboard.totals import TotalChanges
from phaseboard.storage import rows

Acceptance = Literal["accepted", "duplicate", "conflict"]


class _Known(msgspec.Struct):
    key: str
    digest: str


class Register:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._last_us = 0

    def partition_for(self, key: str) -> int:
        """Where a new case goes. An older one is where its row says."""
        return zlib.crc32(key.encode()) % self._config.partitions

    def accept(
        self, conn: sa.Connection, submissions: Sequence[Submission], now_ms: int
    ) -> tuple[list[Acceptance], list[NewCase]]:
        """What became of each submission, and the new rows in the order they came."""
        start_us = max(now_ms * 1000, self._last_us)
        self._last_us = start_us + len(submissions)
        offered = [self._row(one, start_us + i) for i, one in enumerate(submissions)]
        first = {row.key: row for row in reversed(offered)}
        # In key order, so that two batches with the same ids cannot deadlock.
        fresh = rows.insert_new(conn, tables.cases, [first[key] for key in sorted(first)])
        known = rows.load(conn, _Known, tables.cases.c.key, first.keys() - fresh)
        owners: dict[str, NewCase | _Known] = first | {row.key: row for row in known}

        outcomes: list[Acceptance] = []
        accepted, labels = [], []
        for submission, row in zip(submissions, offered, strict=True):
            owner = owners[row.key]
            if owner is not row:
                outcomes.append("duplicate" if owner.digest == row.digest else "conflict")
                continue
            outcomes.append("accepted")
            accepted.append(row)
            labels += [
                {"label": label, "accepted_us": row.accepted_us, "key": row.key}
                for label in submission.labels
            ]
        rows.insert(conn, tables.labels, labels)
        return outcomes, accepted

    def _row(self, submission: Submission, accepted_us: int) -> NewCase:
        key = CaseKey(submission.workflow, submission.id).text
        return NewCase(
            key=key,
            partition=self.partition_for(key),
            run=1,
            workflow=submission.workflow,
            table_name=submission.table,
            accepted_us=accepted_us,
            phase=INITIAL,
            status="ready",
            submitted_by=submission.actor,
            input=submission.input,
            digest=audit.input_digest(self._config.audit_key, key, submission.input),
        )


def run_again(conn: sa.Connection, key: str, run: int, table_name: str) -> bool:
    """Start the run after `run`, on the given table. False if someone else already has."""
    [place] = rows.load(conn, CasePlace, tables.cases.c.key, [key])
    audit.lock_head(conn, place.partition)
    [case] = rows.load(conn, CaseProgress, tables.cases.c.key, [key])
    if case.run != run or case.status != "done":
        return False
    changed_totals = TotalChanges(case.partition)
    changed_totals.count(case, -1)
    changed_totals.save(conn)
    case.reason = case.problem = case.reason_code = case.amount = case.entered_ms = None
    case.run, case.table_name, case.phase, case.status = run + 1, table_name, INITIAL, "ready"
    rows.upsert(conn, tables.cases, [case])
    return True
