"""Who is calling: named tokens with roles, stored as hashes."""

import hashlib
import hmac
import secrets
import time
from dataclasses import asdict

import msgspec
import sqlalchemy as sa

from phaseboard.blackboard.outbox import Outbox
from phaseboard.blackboard.records import timestamp
from phaseboard.client.answers import CreatedToken, Token
from phaseboard.contracts.errors import Conflict, Invalid, NotFound
from phaseboard.engine.access import ADMINISTER, Caller, Role, operation
from phaseboard.engine.engine import Engine
from phaseboard.storage import rows
from phaseboard.storage.rows import Key, column, table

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


class _TokenRow(msgspec.Struct):
    name: str
    digest: str
    role: Role
    agent: str | None
    created_ms: int


ADMIN = Caller("admin", "admin")


def digest_of(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


class Tokens:
    """Names the holder of a token."""

    def __init__(self, engine: Engine, admin_token: str) -> None:
        self._engine = engine
        self._admin_digest = digest_of(admin_token)

    async def caller(self, digest: str) -> Caller | None:
        """Whose token has this digest, if anyone's."""
        if hmac.compare_digest(digest, self._admin_digest):
            return ADMIN
        known = self._engine.known_tokens
        until, caller = known.get(digest, (0, None))
        if until > time.monotonic():
            return caller
        known.pop(digest, None)
        for row in await self._engine.read(rows.load, _TokenRow, tokens.c.digest, [digest]):
            caller = Caller(row.name, row.role, row.agent)
            known[digest] = (time.monotonic() + REMEMBER_SECONDS, caller)
            return caller
        return None


@operation(ADMINISTER)
async def create_token(engine: Engine, caller: Caller, new: Caller) -> CreatedToken:
    agents = {assignment.agent for assignment in engine.app.assignments.values()}
    if (new.role == "agent") != (new.agent is not None) or new.agent not in {None, *agents}:
        known = ", ".join(sorted(agents))
        message = f"The role 'agent', and no other, names its agent: one of {known}."
        raise Invalid("invalid_request", message)
    token = f"pb_{secrets.token_urlsafe(32)}"
    # The audit log names actors, so a person must not pass for the system or for an agent.
    reserved = {ADMIN.name, "controller", "jobs", *agents} - {new.agent}

    def add(conn: sa.Connection, outbox: Outbox) -> None:
        row = _TokenRow(new.name, digest_of(token), new.role, new.agent, outbox.now_ms)
        if new.name in reserved or not rows.insert_new(conn, tokens, [row]):
            raise Conflict("name_taken", f"The name {new.name!r} is taken.")
        outbox.note("", caller.name, {"type": "token_created"} | asdict(new))

    await engine.write(add)
    return {"name": new.name, "role": new.role, "agent": new.agent, "token": token}


@operation(ADMINISTER)
async def revoke_token(engine: Engine, caller: Caller, name: str) -> None:
    def remove(conn: sa.Connection, outbox: Outbox) -> None:
        if not conn.execute(tokens.delete().where(tokens.c.name == name)).rowcount:
            raise NotFound("unknown_token", f"There is no token named {name!r}.")
        outbox.note("", caller.name, {"type": "token_revoked", "name": name})

    await engine.write(remove)
    engine.known_tokens.clear()


@operation(ADMINISTER)
async def list_tokens(engine: Engine, caller: Caller) -> list[Token]:
    found = await engine.read(rows.select, _TokenRow, sa.select(tokens).order_by(tokens.c.name))
    return [
        Token(name=row.name, role=row.role, agent=row.agent, created_at=timestamp(row.created_ms))
        for row in found
    ]
