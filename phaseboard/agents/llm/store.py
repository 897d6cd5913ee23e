"""What is kept for models, cached answers and memory alike. Each row has an owner, for erasing."""

from collections.abc import Iterable

import sqlalchemy as sa

from phaseboard.engine.erasure import Eraser, Erasure
from phaseboard.phases.case import Case
from phaseboard.storage import rows
from phaseboard.storage.rows import Key, column, table

model_store = table(
    "model_store",
    column("owner", Key, primary_key=True),  # "customer:ID", or else "case:KEY"
    column("name", Key, primary_key=True),
    column("value", sa.Text),
    column("expires_ms", sa.BigInteger, nullable=True, index=True),
)
_columns = model_store.c


def owner_of(case: Case) -> str:
    """The customer that the workflow's labels name. A case with none, or several, owns its own."""
    labels = case.workflow.labels
    named = labels(case.input).get("customer", ()) if labels else ()
    customers = set(filter(None, [named] if isinstance(named, str) else named))
    return f"customer:{customers.pop()}" if len(customers) == 1 else f"case:{case.key}"


def get(conn: sa.Connection, owner: str, name: str, now_ms: int) -> str | None:
    alive = _columns.expires_ms.is_(None) | (_columns.expires_ms > now_ms)
    query = sa.select(_columns.value).where(_columns.owner == owner, _columns.name == name, alive)
    value: str | None = conn.scalar(query)
    return value


def put(
    conn: sa.Connection, owner: str, name: str, value: str, now_ms: int, keep_ms: int | None = None
) -> None:
    expires_ms = keep_ms and now_ms + keep_ms
    row = {"owner": owner, "name": name, "value": value, "expires_ms": expires_ms}
    conn.execute(sa.delete(model_store).where(_columns.expires_ms <= now_ms))
    rows.upsert(conn, model_store, [row])


def lock(conn: sa.Connection, owner: str, name: str, initial: str) -> str:
    """A row's value, which nobody else can change until the transaction ends."""
    rows.insert_new(conn, model_store, [{"owner": owner, "name": name, "value": initial}])
    query = sa.select(_columns.value).where(_columns.owner == owner, _columns.name == name)
    return conn.scalar(query.with_for_update()) or initial


def erase(conn: sa.Connection, customer_id: str | None, case_keys: Iterable[str] = ()) -> int:
    """Forget the memory and cached answers of a customer and of these cases. Counts the rows."""
    owners = [f"case:{key}" for key in case_keys]
    owners += [f"customer:{customer_id}"] if customer_id else []
    return conn.execute(
        sa.delete(model_store).where(rows.among(conn, _columns.owner, owners))
    ).rowcount


class ModelEraser(Eraser):
    def finish(self, conn: sa.Connection, erasure: Erasure) -> None:
        erase(conn, erasure.customer, erasure.keys)
