"""Named cursors over the archived audit log, one for each partition."""

from collections.abc import Sequence

import sqlalchemy as sa

from phaseboard.blackboard.tables import audit, partitions
from phaseboard.storage import rows
from phaseboard.storage.rows import Key, column, table

cursors = table(
    "job_cursors",
    column("name", Key, primary_key=True),
    column("partition", sa.Integer, primary_key=True),
    column("seq", sa.BigInteger),
)

_at = sa.func.coalesce(cursors.c.seq, 0)
_ours = (cursors.c.partition == partitions.c.partition) & (cursors.c.name == sa.bindparam("name"))
_BEHIND = (
    sa.select(partitions.c.partition, _at, partitions.c.seq)
    .outerjoin_from(partitions, cursors, _ours)
    .where(partitions.c.seq > _at)
)


def behind(conn: sa.Connection, name: str) -> list[tuple[int, int, int]]:
    """Each partition that has unread rows, the last row read, and the last row there is."""
    return [(each, at, head) for each, at, head in conn.execute(_BEHIND, {"name": name})]


def read(conn: sa.Connection, partition: int, start: int, end: int) -> Sequence[str]:
    """The rows after `start`, up to `end`, each for `audit.decode_entries`."""
    page = sa.select(audit.c.entries).where(
        audit.c.partition == partition, audit.c.seq > start, audit.c.seq <= end
    )
    return conn.scalars(page.order_by(audit.c.seq)).all()


def move(conn: sa.Connection, name: str, partition: int, start: int, end: int) -> bool:
    """False if another process was first."""
    rows.insert_new(conn, cursors, [{"name": name, "partition": partition, "seq": start}])
    unmoved = (cursors.c.name == name, cursors.c.partition == partition, cursors.c.seq == start)
    return bool(conn.execute(cursors.update().where(*unmoved).values(seq=end)).rowcount)
