"""One partition of the board in Redis: each script in lua/, as a method."""

import asyncio
import secrets
from collections.abc import Sequence
from functools import lru_cache
from itertools import islice

import msgspec

from phaseboard.blackboard.batching import Batcher
from phaseboard.blackboard.case_hash import CaseHash, Fields
from phaseboard.blackboard.link import Link
from phaseboard.blackboard.node import TIMEOUT_SECONDS, Command
from phaseboard.blackboard.records import Claim, Commit, Controls, Creation
from phaseboard.contracts.errors import Forbidden, Outage

# Redis serves nobody else while a script runs, so each takes a bounded number of cases,
# and stops at the one that brings it to this many bytes.
SCRIPT_LIMIT = 256
SCRIPT_BYTES = 4_000_000
BLOCK_MS = 1000

_decode_cases = msgspec.json.Decoder(list[Fields]).decode

Queue = tuple[str, str]  # table, phase


class Partition:
    def __init__(self, redis_url: str, number: int, lease_seconds: float) -> None:
        self.number = number
        self.link = Link(redis_url, number)
        self.generation = ""
        self._lease_ms = int(lease_seconds * 1000)
        self.commit = Batcher[Commit, str](self._commit, limit=SCRIPT_LIMIT, size=_commit_size)
        # A case that is not on the board reads as empty.
        self.read = Batcher[Sequence[str], list[CaseHash]](self._read, limit=SCRIPT_LIMIT, size=len)

    async def create(self, cases: Sequence[Creation], **fence: str | bool) -> bool:
        """False if the fence had moved, and SQL must be read again."""
        args = {"cases": cases, "next_generation": secrets.token_hex(8), **fence}
        verdict, self.generation = await self.link.run("create", args)
        return bool(verdict == "placed")

    async def claim(
        self,
        agent: str,
        queues: Sequence[Queue],
        limit: int,
        *,
        suspects: bool = False,
        wait_for: Sequence[Queue] = (),
    ) -> Claim:
        """Lease what is ready. First blocks, up to BLOCK_MS, until one of `wait_for` has work."""
        lease = secrets.token_hex(8)
        args = {
            "agent": agent,
            "queues": queues,
            "limit": min(limit, SCRIPT_LIMIT),
            "bytes": SCRIPT_BYTES,
            "suspects": suspects,
            "lease": lease,
            "lease_ms": self._lease_ms,
        }
        # Sent together, so Redis claims the moment that work comes, without another round trip.
        doorbell = self._doorbell(wait_for) if wait_for else None
        verdict, controls, waiting, cases = await self.link.run("claim", args, after=doorbell)
        if verdict != "claimed":
            raise Forbidden(verdict, f"The agent '{agent}' may not work in that phase.")
        claimed = [(fields.pop("key"), CaseHash(fields)) for fields in _decode_cases(cases)]
        return Claim(lease, claimed, _controls(controls), bool(waiting))

    async def renew(self, worker: str, leases: Sequence[tuple[str, str]]) -> int:
        renewed = 0
        for start in range(0, len(leases) or 1, SCRIPT_LIMIT):
            some = leases[start : start + SCRIPT_LIMIT]
            args = {"worker": worker, "leases": some, "lease_ms": self._lease_ms}
            renewed += (await self.link.run("renew", args))[0]
        return renewed

    async def fire_timers(self) -> int:
        fired = 0
        while True:
            [count] = await self.link.run("timers", {"limit": SCRIPT_LIMIT})
            fired += int(count)
            if count < SCRIPT_LIMIT:
                return fired

    async def runs(self, keys: Sequence[str]) -> tuple[str, list[int]]:
        """How far the log is trimmed, and each case's run: 0 if it is not on the board."""
        trimmed, found = await self.link.run("read", {"keys": keys, "brief": True})
        return trimmed, [int(run or 0) for [run] in found]

    async def close(self) -> None:
        self.commit.close()
        self.read.close()
        await self.link.close()

    async def _read(self, requests: list[Sequence[str]]) -> list[list[CaseHash]]:
        keys, found = [key for request in requests for key in request], list[list[str]]()
        while unread := keys[len(found) : len(found) + SCRIPT_LIMIT]:
            _, some = await self.link.run("read", {"keys": unread, "bytes": SCRIPT_BYTES})
            found += some
        cases = (CaseHash(as_fields(flat)) for flat in found)
        return [list(islice(cases, len(request))) for request in requests]

    async def _commit(self, commits: list[Commit]) -> list[str]:
        receipt_ms = self._lease_ms + TIMEOUT_SECONDS * 1000  # outlasts the last try
        args = {"commits": commits, "request": secrets.token_hex(8), "receipt_ms": receipt_ms}
        # Finished work is worth keeping for as long as its lease may still be good.
        give_up_ms = self.link.now_ms() + self._lease_ms
        while True:
            try:
                [verdicts] = await self.link.run("commit", args)
                return list(verdicts)
            except Outage:
                if self.link.now_ms() > give_up_ms:
                    raise
                await asyncio.sleep(0.1)

    def _doorbell(self, queues: Sequence[Queue]) -> Command:
        streams = [
            f"{self.link.prefix}{kind}:{table}:{phase}"
            for table, phase in queues
            for kind in ("queue", "suspects")
        ]
        return ("XREAD", "COUNT", 1, "BLOCK", BLOCK_MS, "STREAMS", *streams, *"0" * len(streams))


def _commit_size(commit: Commit) -> int:
    """A large commit takes the places of several in its batch."""
    size = len(commit.events or "") + sum(map(len, commit.fields.values() if commit.fields else ()))
    return 1 + size * SCRIPT_LIMIT // SCRIPT_BYTES


def as_fields(flat: list[str]) -> Fields:
    return dict(zip(flat[::2], flat[1::2], strict=True))


@lru_cache(maxsize=4)
def _controls(text: str) -> Controls:
    return msgspec.json.decode(text, type=Controls)
