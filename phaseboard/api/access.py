"""What every request passes first: it names the caller, and holds to the limits."""

from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from fastapi import Depends, Response
from fastapi.security import HTTPBearer
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from phaseboard.api import limits
from phaseboard.api.limits import Metered, RateCounter, Room
from phaseboard.api.wire import problem
from phaseboard.contracts.errors import Outage
from phaseboard.contracts.parts import Part
from phaseboard.engine.access import Caller, Operation, Permission
from phaseboard.engine.tokens import Tokens, digest_of

# Everything under these needs a token. Pages and signed webhooks check their own callers.
TOKEN_PATHS = ("/v1/", "/mcp", "/metrics", "/openapi.json")
SIGN_IN_PATHS = ("/sign-in", "/sign-out")

_UNTYPED = (None, b"application/x-www-form-urlencoded")  # what curl sends unless it is told


@dataclass(frozen=True)
class UploadPath(Part):
    """Routes and pages under this path take files of up to 256 MB: `UploadPath("/v1/receipts")`.

    Take them as multipart forms, whose files go to disk as they arrive.
    """

    prefix: str


class Admission:
    """Names the caller before any body is read, and holds each request to the limits."""

    def __init__(
        self, app: ASGIApp, tokens: Tokens, rate_limit: int, uploads: Iterable[UploadPath]
    ) -> None:
        self._uploads = tuple(each.prefix for each in uploads)
        self._app, self._tokens, self._rate_limit = app, tokens, rate_limit
        self._requests, self._bad_tokens, self._bad_sign_ins = (
            RateCounter(1),
            RateCounter(60),
            RateCounter(60),
        )
        self._token_room = Room(limits.TOKEN_ROOM_BYTES)
        self._open_room = Room(limits.OPEN_ROOM_BYTES)
        # The addresses that have shown a short admin token, and the token.
        self._proven = set[tuple[str, str]]()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        path = scope["path"] = scope["raw_path"].decode(errors="replace")
        headers = dict(scope["headers"])
        limit, room = limits.OPEN_BODY_BYTES, self._open_room
        if path.startswith(TOKEN_PATHS):
            if refusal := await self._name_caller(scope, headers.get(b"authorization", b"")):
                return await refusal(scope, receive, send)
            if headers.get(b"content-type") in _UNTYPED:
                scope["headers"] = list((headers | {b"content-type": b"application/json"}).items())
            limit, room = limits.TOKEN_BODY_BYTES, self._token_room
        elif path in SIGN_IN_PATHS:
            limit = limits.SIGN_IN_BYTES
        if path.startswith(self._uploads):
            limit = limits.UPLOAD_BYTES
        serve = self._sign_in if (scope["method"], path) == ("POST", "/sign-in") else self._app

        chunked = b"transfer-encoding" in headers
        declared = 0 if chunked else int(headers.get(b"content-length", 0))
        if not chunked and declared <= min(limit, limits.SMALL_BYTES):
            return await serve(scope, receive, send)
        with closing(Metered(receive, declared, limit, room)) as metered:
            return await serve(scope, metered, send)

    async def _name_caller(self, scope: Scope, authorization: bytes) -> Response | None:
        scheme, _, token = authorization.decode("latin-1").partition(" ")
        token = token.strip() if scheme.lower() == "bearer" else ""
        if not token:
            return _unauthorized()
        # Were a right guess let through while wrong ones are refused, guessing could go on.
        weak = (
            len(token) < limits.STRONG_TOKEN_LENGTH and (_address(scope), token) not in self._proven
        )
        if weak and self._bad_tokens.add(_address(scope)) > limits.FAILURES_PER_MINUTE:
            return _too_many_failures(self._bad_tokens)
        try:
            caller = await self._tokens.caller(digest_of(token))
        except Outage as outage:  # anyone may get this far, and the cause names hosts and paths
            return problem(503, outage.code, "The database is not available.")
        if caller is None:
            over = self._bad_tokens.add(_address(scope), not weak) > limits.FAILURES_PER_MINUTE
            return _too_many_failures(self._bad_tokens) if over else _unauthorized()
        if weak:
            self._bad_tokens.add(_address(scope), -1)
            self._proven.add((_address(scope), token))
        if self._requests.add(caller.name) > self._rate_limit:
            detail = f"A token may make {self._rate_limit:,} requests a second. Send batches."
            return problem(429, "rate_limited", detail)
        scope["caller"] = caller
        return None

    async def _sign_in(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Counted first and forgiven afterwards, so that guesses sent together are counted too."""
        address, failures = _address(scope), self._bad_sign_ins
        if failures.add(address) > limits.FAILURES_PER_MINUTE:
            return await _too_many_failures(failures)(scope, receive, send)

        async def watched(message: Message) -> None:
            if message.get("status") == 303:
                failures.add(address, -1)
            await send(message)

        return await self._app(scope, receive, watched)


def _address(scope: Scope) -> str:
    return str((scope.get("client") or ("",))[0])


def _unauthorized() -> Response:
    detail = "Send a valid token, as 'Authorization: Bearer TOKEN'."
    return problem(401, "unauthorized", detail, {"WWW-Authenticate": "Bearer"})


def _too_many_failures(failures: RateCounter) -> Response:
    detail = "Too many wrong tokens have come from this address. Try again in a minute."
    return problem(429, "too_many_failures", detail, failures.retry_after())


class _Allowed(HTTPBearer):
    def __init__(self, permission: Permission) -> None:
        super().__init__(scheme_name="token")
        self.permission = permission

    async def __call__(self, request: HTTPConnection) -> Any:
        caller: Caller = request.scope["caller"]
        self.permission.check(caller)
        return caller


def allowed(rule: Operation[..., Any] | Permission) -> Any:
    """Hands a route its caller, and refuses one who lacks the permission before judging the body.

    async def settle_claim(request: Request, caller: Annotated[Caller, allowed(settle)]): ...
    """
    return Depends(_Allowed(rule if isinstance(rule, Permission) else rule.permission))
