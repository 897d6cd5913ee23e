"""The client's requests: JSON both ways, safe repeats, and problems as coded errors."""

import json
import ssl
import time
from collections.abc import Iterator, Mapping
from datetime import date
from decimal import Decimal
from typing import Any, Self, cast
from urllib.parse import quote

import httpx

from phaseboard.client.answers import Json
from phaseboard.contracts.errors import (
    Conflict,
    Error,
    Forbidden,
    Invalid,
    Misconfigured,
    NotFound,
    Outage,
    Overloaded,
)

Document = Mapping[str, Any]
Amount = Decimal | str | int

_ERRORS: dict[int, type[Error]] = {
    401: Forbidden,
    403: Forbidden,
    404: NotFound,
    409: Conflict,
    429: Overloaded,
}
_LOOPBACK = {"localhost", "127.0.0.1", "::1"}


class Refusal(Invalid):
    """A remote agent's call or result was refused. `expected` has the right values, if known."""

    def __init__(self, code: str, message: str, expected: Any) -> None:
        super().__init__(code, message)
        self.expected = expected


class Connection:
    """`retry_seconds` bounds how long a request is repeated while the server is busy or down."""

    def __init__(
        self, url: str, token: str, *, timeout_seconds: float = 60, retry_seconds: float = 30
    ) -> None:
        try:
            base = httpx.URL(url)
        except httpx.InvalidURL:
            base = httpx.URL()
        if base.scheme not in ("http", "https") or not base.host:
            raise Misconfigured("bad_url", f"{url!r} is not a URL like http://127.0.0.1:8000.")
        token = token.strip()
        if not (token and token.isascii() and token.isprintable()):
            raise Misconfigured("bad_token", "A token is one line of ASCII characters.")
        self.url = url.rstrip("/")
        self.timeout_seconds = timeout_seconds
        self.retry_seconds = retry_seconds
        self._reached = False
        self._http = httpx.Client(
            base_url=base,
            headers={"Authorization": f"Bearer {token}", "Content-Type": "application/json"},
            # Certificates are slow to load, and plain HTTP needs none. This context trusts nobody.
            verify=base.scheme == "https" or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
            trust_env=base.host not in _LOOPBACK,  # A proxy must not see a local server's token.
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close its connections. A `with` block does this for you."""
        self._http.close()

    def healthy(self) -> bool:
        """Whether the server, its Redis and its database answer right now."""
        try:
            return self._http.get("/healthz").status_code == 200
        except httpx.TransportError:
            return False

    def request(
        self,
        method: str,
        path: str,
        body: Any = None,
        *,
        params: Document | None = None,
        idempotent: bool | None = None,
    ) -> Json:
        """Send JSON and return the answer's. A POST is repeated only if it is `idempotent`."""
        if idempotent is None:
            idempotent = method.upper() in ("GET", "PUT", "DELETE")
        query = given(**params or {})
        wait = query.get("wait") or (isinstance(body, Mapping) and body.get("wait"))
        request = self._http.build_request(
            method,
            path,
            params=query or None,
            content=None if body is None else json.dumps(body, default=_as_json),
            timeout=self.timeout_seconds + (wait if isinstance(wait, int | float) else 0),
        )
        response = self._send(request, idempotent)
        if not response.is_success:
            raise self._error(response)
        try:
            return cast(Json, response.json()) if response.content else {}
        except ValueError:
            raise self._error(response) from None

    def pages(self, path: str, field: str, params: Document | None = None) -> Iterator[Any]:
        """The items under `field` of a listing, fetched a page at a time as they are needed."""
        query = dict(params or {})
        while True:
            page = self.request("GET", path, params=query)
            yield from page[field]
            if not page.get("next"):
                return
            query["cursor"] = page["next"]

    def _post(self, path: str, body: Any = None, **params: Any) -> Json:
        return self.request("POST", path, body, params=params, idempotent=True)

    def _send(self, request: httpx.Request, idempotent: bool) -> httpx.Response:
        deadline = time.monotonic() + self.retry_seconds
        backoff = 0.05
        while True:
            pause = backoff = min(backoff * 2, 2)
            try:
                response = self._http.send(request)
            except httpx.TransportError as error:
                # A server that has never answered is more likely absent than restarting.
                if not (idempotent and self._reached) or time.monotonic() + pause > deadline:
                    message = f"No answer from {self.url} ({error}). Is phaseboard running there?"
                    raise Outage("unreachable", message) from error
            else:
                self._reached = True
                if (asked := response.headers.get("Retry-After", "")).isdecimal():
                    pause = max(pause, int(asked))
                status = response.status_code
                again = status == 429 or (idempotent and status in (502, 503, 504))
                if not again or time.monotonic() + pause > deadline:
                    return response
            time.sleep(pause)

    def _error(self, response: httpx.Response) -> Error:
        status = response.status_code
        kind = Outage if status >= 500 else _ERRORS.get(status, Invalid)
        try:
            problem = response.json()
            if "expected" in problem:
                return Refusal(problem["code"], problem["detail"], problem["expected"])
            return kind(problem["code"], problem.get("detail") or problem["title"])
        except (ValueError, LookupError, TypeError):
            answer = f"{status} {response.reason_phrase}"
            return Outage("bad_answer", f"{self.url} answered {answer}, not as phaseboard does.")


def path(*segments: str) -> str:
    """The path under /v1 of these segments, each kept whole whatever it holds."""
    if "" in segments:
        raise Invalid("empty_id", "An id, SKU or name cannot be empty.")
    # Bare "." and ".." would be resolved as steps through the path.
    encoded = (quote(s, safe="") if s.strip(".") else "%2E" * len(s) for s in segments)
    return "/v1/" + "/".join(encoded)


def given(**fields: Any) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def _as_json(value: Any) -> Any:
    if isinstance(value, Decimal):
        return format(value, "f")
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", exclude_unset=True)
    raise TypeError(f"{type(value).__name__} cannot be sent as JSON")
