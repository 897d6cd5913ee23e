"""Who may see a page: the host that was asked for, the site that asked, and the session."""

import secrets
import time
from collections.abc import Iterable
from contextlib import suppress
from fnmatch import fnmatchcase
from ipaddress import ip_address
from urllib.parse import urlsplit

import msgspec
import sqlalchemy as sa
from starlette.requests import Request
from starlette.responses import Response

from phaseboard.api.tokens import tokens_of
from phaseboard.api.wire import engine_of
from phaseboard.engine.access import Caller
from phaseboard.engine.tokens import digest_of
from phaseboard.storage import rows
from phaseboard.storage.rows import Key, column, table

SESSION_SECONDS = 7 * 86_400

# A session names its token's digest, so it ends when that token is revoked or changed.
sessions = table(
    "sessions",
    column("digest", Key, primary_key=True),
    column("token_digest", sa.Text),
    column("expires_ms", sa.BigInteger),
)


class _Session(msgspec.Struct):
    digest: str
    token_digest: str
    expires_ms: int


def host_is_ours(host: str, allowed: Iterable[str]) -> bool:
    """Another site can point a name of its own at us, but not an address or `localhost`."""
    try:
        name = (urlsplit(f"//{host}").hostname or "").removesuffix(".")
    except ValueError:
        return False
    with suppress(ValueError):
        return bool(ip_address(name))
    return any(fnmatchcase(name, each) for each in ("localhost", "*.localhost", *allowed))


def comes_from_our_page(request: Request) -> bool:
    """Browsers set both headers themselves. They leave out the first over plain HTTP."""
    if site := request.headers.get("sec-fetch-site"):
        return site == "same-origin"
    return request.headers.get("origin", "").partition("://")[2] == request.headers["host"]


async def token_digest(request: Request) -> str:
    """That of the token which the visitor signed in with, or "" for a stranger."""
    if cookie := _cookie(request):
        found = await engine_of(request).read(rows.load, _Session, sessions.c.digest, [cookie])
        if found and found[0].expires_ms > time.time() * 1000:
            return found[0].token_digest
    return ""


async def caller(request: Request) -> Caller | None:
    digest = await token_digest(request)
    return await tokens_of(request).caller(digest) if digest else None


async def begin(request: Request, response: Response, token: str) -> None:
    secret, now_ms = secrets.token_urlsafe(32), int(time.time() * 1000)
    row = _Session(digest_of(secret), digest_of(token), now_ms + SESSION_SECONDS * 1000)

    def store(conn: sa.Connection) -> None:
        conn.execute(sessions.delete().where(sessions.c.expires_ms < now_ms))
        rows.insert(conn, sessions, [row])

    await engine_of(request).database.write(store)
    set_cookie(request, response, "session", secret, SESSION_SECONDS)


async def end(request: Request, response: Response) -> None:
    ended = sessions.delete().where(sessions.c.digest == _cookie(request))
    await engine_of(request).database.write(lambda conn: conn.execute(ended))
    set_cookie(request, response, "session", "", 0)


async def spend_link(request: Request, name: str) -> None:
    """A spent link is kept as a session of no token, and is cleared away with the others."""
    expires_ms = int((time.time() + SESSION_SECONDS) * 1000)
    row = _Session(digest_of(name), "", expires_ms)
    await engine_of(request).database.write(rows.insert_new, sessions, [row])


async def link_is_spent(request: Request, name: str) -> bool:
    database = engine_of(request).database
    return bool(await database.read(rows.existing, sessions.c.digest, [digest_of(name)]))


def set_cookie(request: Request, response: Response, name: str, value: str, seconds: int) -> None:
    said = (request.headers.get(header, "") for header in ("x-forwarded-proto", "origin"))
    secure = any(each.startswith("https") for each in (request.scope["scheme"], *said))
    response.set_cookie(cookie_name(request, name), value, seconds, httponly=True, secure=secure)


def cookie_name(request: Request, name: str) -> str:
    """Browsers share cookies between ports, where two servers may be running."""
    return f"phaseboard_{name}_{digest_of(request.headers.get('host', ''))[:8]}"


def _cookie(request: Request) -> str:
    secret = request.cookies.get(cookie_name(request, "session"))
    return digest_of(secret) if secret else ""
