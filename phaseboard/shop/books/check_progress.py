"""How far a check against the provider has come, so that the next can carry on from there."""

import secrets
from collections.abc import Mapping
from typing import Literal

import msgspec
import sqlalchemy as sa
from msgspec.structs import replace

from phaseboard.ext.cases import restored_ms
from phaseboard.ext.sql import Key, column, insert, insert_new, load, select, table, upsert

# What was checked longer ago says too little about today. The daily job comes back sooner.
KEPT_MS = 2 * 86_400_000

# First the provider lists its payments. Then it is asked about those of ours that it left out.
Stage = Literal["listing", "asking", "ended"]
Verdict = Literal["agrees", "differs", "stray"]

provider_checks = table(
    "provider_checks",
    column("id", Key, primary_key=True),
    column("scope", sa.Text),
    column("since_ms", sa.BigInteger),
    column("saved_ms", sa.BigInteger),
    column("stage", sa.Text),
    column("cursor", sa.Text, nullable=True),
)
provider_verdicts = table(
    "provider_verdicts",
    column("check_id", Key, primary_key=True),
    column("subject", Key, primary_key=True),  # our payment's id, or the provider's for a stray
    column("verdict", sa.Text),
)


class Progress(msgspec.Struct):
    id: str
    scope: str  # only a check of the same scope carries it on
    since_ms: int
    saved_ms: int
    stage: Stage = "listing"
    cursor: str | None = None  # in the provider's list


def begin(conn: sa.Connection, scope: str, since_ms: int, now_ms: int) -> Progress:
    """The check of that scope that has not ended, or else a new one."""
    checks, verdicts = provider_checks.c, provider_verdicts.c
    stale = checks.saved_ms < max(now_ms - KEPT_MS, restored_ms(conn) or 0)
    dropped = conn.scalars(provider_checks.delete().where(stale).returning(checks.id)).all()
    conn.execute(provider_verdicts.delete().where(verdicts.check_id.in_(dropped)))
    unended = sa.select(provider_checks).where(checks.scope == scope, checks.stage != "ended")
    if found := select(conn, Progress, unended):
        return found[0]
    progress = Progress(secrets.token_hex(8), scope, since_ms, now_ms)
    insert(conn, provider_checks, [progress])
    return progress


def save(
    conn: sa.Connection, before: Progress, after: Progress, verdicts: Mapping[str, Verdict]
) -> Progress:
    """Returns how the check now stands. Another process may have taken it further, or ended it."""
    [stored] = load(conn, Progress, provider_checks.c.id, [before.id], lock=True)
    if stored.stage == "ended":
        return stored
    rows = [{"check_id": stored.id, "subject": s, "verdict": v} for s, v in verdicts.items()]
    # Of two verdicts on one payment, a disagreement stands: it is looked at again in any case.
    insert_new(conn, provider_verdicts, [row for row in rows if row["verdict"] == "agrees"])
    upsert(conn, provider_verdicts, [row for row in rows if row["verdict"] != "agrees"])
    if (stored.stage, stored.cursor) != (before.stage, before.cursor):
        after = replace(stored, saved_ms=after.saved_ms)
    upsert(conn, provider_checks, [after])
    if after.stage == "ended":  # the other verdicts stay, for whoever else is at this check
        conn.execute(provider_verdicts.delete().filter_by(check_id=stored.id, verdict="agrees"))
    return after


def has_verdict(progress: Progress, subject: sa.ColumnElement[str]) -> sa.Exists:
    verdicts = provider_verdicts.c
    return sa.exists().where(verdicts.check_id == progress.id, verdicts.subject == subject)


def disagreements(conn: sa.Connection, progress: Progress) -> dict[str, Verdict]:
    verdicts = provider_verdicts.c
    query = sa.select(verdicts.subject, verdicts.verdict).where(
        verdicts.check_id == progress.id, verdicts.verdict != "agrees"
    )
    return {row.subject: row.verdict for row in conn.execute(query)}
