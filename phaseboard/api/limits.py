"""What one API process takes at most: of a body, of bodies at once, of requests and of guesses."""

import asyncio
import time
from collections import defaultdict

from fastapi import HTTPException
from starlette.types import Message, Receive

MB = 2**20
TOKEN_BODY_BYTES = 16 * MB
UPLOAD_BYTES = 256 * MB
# Signed webhooks, and the forms of those who have signed in.
OPEN_BODY_BYTES = 2 * MB
SIGN_IN_BYTES = 16 * 2**10
# The server buffers this much of each connection anyway, so smaller bodies are not counted.
SMALL_BYTES = 64 * 2**10
# Strangers have room of their own, so they cannot take that of callers with a token.
TOKEN_ROOM_BYTES, OPEN_ROOM_BYTES = 32 * MB, 16 * MB
# Parsed, a "{}" takes thirty times its bytes. This is room for 300,000 small records.
MAX_BRACKETS, MAX_COMMAS = 500_000, 1_000_000
# A large body holds room while it arrives, so after a grace it must keep up a pace.
GRACE_SECONDS, MIN_BYTES_PER_SECOND = 30.0, 16_000

FAILURES_PER_MINUTE = 30
# No token this long can be guessed, so a flood of bad ones need not shut out its holder.
STRONG_TOKEN_LENGTH = 32


class Room:
    """The bytes of large bodies that may be in memory at once."""

    def __init__(self, free_bytes: int) -> None:
        self.free_bytes = free_bytes


class Metered:
    """Reads a body that may be large. Whoever makes one closes it, once its request is answered."""

    def __init__(self, receive: Receive, declared: int, limit: int, room: Room) -> None:
        self._receive, self._declared, self._limit, self._room = receive, declared, limit, room
        self._upload = limit == UPLOAD_BYTES  # it goes to disk as it arrives
        self._read = self._held = self._brackets = self._commas = 0
        self._began, self._ended = time.monotonic(), False

    async def __call__(self) -> Message:
        if self._ended:  # all that can follow is the client's leaving
            return await self._receive()
        self._admit(self._declared)
        allowed = GRACE_SECONDS + self._read / MIN_BYTES_PER_SECOND
        try:
            async with asyncio.timeout(self._began + allowed - time.monotonic()):
                message = await self._receive()
        except TimeoutError:
            raise HTTPException(408, "The body arrives too slowly.") from None
        part: bytes = message.get("body", b"")
        self._read, self._ended = self._read + len(part), not message.get("more_body")
        self._admit(self._read)
        if not self._upload:
            self._brackets += part.count(b"{") + part.count(b"[")
            self._commas += part.count(b",")
        if self._brackets > MAX_BRACKETS or self._commas > MAX_COMMAS:
            most = f"{MAX_BRACKETS:,} objects and arrays, and {MAX_COMMAS:,} values"
            raise HTTPException(413, f"A body may hold {most}. Send less at a time.")
        return message

    def close(self) -> None:
        self._room.free_bytes += self._held

    def _admit(self, size: int) -> None:
        if size > self._limit:
            most = f"{self._limit // MB} MB" if self._limit >= MB else f"{self._limit // 1024} KB"
            raise HTTPException(413, f"A body may take {most}. Send less at a time.")
        if size > SMALL_BYTES and not self._held:
            # All at once: bodies that each took a part could all run out halfway.
            needed = MB if self._upload else self._declared or self._limit
            if needed > self._room.free_bytes:
                raise HTTPException(429, "Too many large bodies at once. Try again shortly.")
            self._room.free_bytes -= needed
            self._held = needed


class RateCounter:
    """Counts by name, and starts afresh every so many seconds."""

    def __init__(self, seconds: float) -> None:
        self._seconds, self._until = seconds, 0.0
        self._counts = defaultdict[str, int](int)

    def add(self, name: str, amount: int = 1) -> int:
        if (now := time.monotonic()) >= self._until:
            self._counts.clear()
            self._until = now + self._seconds
        self._counts[name] += amount
        return self._counts[name]

    def retry_after(self) -> dict[str, str]:
        return {"Retry-After": str(int(max(0, self._until - time.monotonic())) + 1)}
