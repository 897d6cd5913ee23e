"""Who is calling: named tokens with roles, stored as hashes."""

import hashlib
import hmac
import secrets
import time
from dataclasses import dataclass
from typing import Literal

import sqlalchemy as sa

from phaseboard.blackboard.outbox import Outbox
from phaseboard.contracts.errors import Conflict, Invalid, NotFound
from phaseboard.engine.engine import Engine, timestamp
from phaseboard.storage import rows
from phaseboard.storage.rows import Key, Row, column, table

Role = Literal["viewer", "submitter", "warehouse", "approver", "admin", "agent"]

# How long another API process may go on accepting a revoked token.
REMEMBER_SECONDS = 1.0

tokens = table(
    "tokens",
    column("name", Key, primary_key=True),
    # Tokens are long and random, so a fast hash is as safe as a slow one.
    column("digest", Key, unique=True),
    column("role", sa.Text),
    column("agent", sa.Text, nullable=True),
    column("created_ms", sa.BigInteger),
)


@dataclass(frozen=True)
class Caller:
    name: str
    role: Role
    agent: str | None = None


ADMIN = Caller("admin", "admin")


def digest_of(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


class Tokens:
    def __init__(self, engine: Engine, admin_token: str) -> None:
        self._engine = engine
        self._admin_digest = digest_of(admin_token)
        self._known: dict[str, tuple[float, Caller]] = {}

    async def caller(self, digest: str) -> Caller | None:
        """Whose token has this digest, if anyone's."""
        if hmac.compare_digest(digest, self._admin_digest):
            return ADMIN
        until, caller = self._known.get(digest, (0, None))
        if until > time.monotonic():
            return caller
        self._known.pop(digest, None)
        for row in await self._engine.database.read(rows.fetch, tokens.c.digest, [digest]):
            caller = Caller(row["name"], row["role"], row["agent"])
            self._known[digest] = (time.monotonic() + REMEMBER_SECONDS, caller)
            return caller
        return None

    async def create(self, new: Caller, actor: str) -> str:
        agents = {assignment.agent for assignment in self._engine.app.assignments.values()}
        if (new.role == "agent") != (new.agent is not None) or new.agent not in {None, *agents}:
            known = ", ".join(sorted(agents))
            message = f"The role 'agent', and no other, names its agent: one of {known}."
            raise Invalid("invalid_request", message)
        token = f"pb_{secrets.token_urlsafe(32)}"
        # The audit log names actors, so a person must not pass for the system or for an agent.
        reserved = {ADMIN.name, "controller", "jobs", *agents} - {new.agent}

        def add(conn: sa.Connection, outbox: Outbox) -> None:
            row = {"name": new.name, "role": new.role, "agent": new.agent}
            stored = row | {"digest": digest_of(token), "created_ms": outbox.now_ms}
            if new.name in reserved or not rows.insert_new(conn, tokens, [stored]):
                raise Conflict("name_taken", f"The name {new.name!r} is taken.")
            outbox.note("", actor, {"type": "token_created"} | row)

        await self._engine.board.write(add)
        return token

    async def revoke(self, name: str, actor: str) -> None:
        def remove(conn: sa.Connection, outbox: Outbox) -> None:
            if not conn.execute(tokens.delete().where(tokens.c.name == name)).rowcount:
                raise NotFound("unknown_token", f"There is no token named {name!r}.")
            outbox.note("", actor, {"type": "token_revoked", "name": name})

        await self._engine.board.write(remove)
        self._known.clear()

    async def listed(self) -> list[Row]:
        def read(conn: sa.Connection) -> list[Row]:
            return [
                {"name": r.name, "role": r.role, "agent": r.agent}
                | {"created_at": timestamp(r.created_ms)}
                for r in conn.execute(sa.select(tokens).order_by(tokens.c.name))
            ]

        return await self._engine.database.read(read)
