"""Accepts new cases, many requests to a transaction, while the board has room for them."""

import time
from itertools import islice

from phaseboard.blackboard.batching import Batcher
from phaseboard.blackboard.board import Blackboard
from phaseboard.blackboard.opening import server_info
from phaseboard.blackboard.partition import SCRIPT_BYTES
from phaseboard.blackboard.records import Submission
from phaseboard.blackboard.register import Acceptance
from phaseboard.contracts.errors import Overloaded

# Cases grow as they gather results, so intake stops well short of Redis's own limit.
HIGH_WATER = 0.7
# What a case takes of Redis by its end: a fixed part, and copies of its input in results and log.
CASE_BYTES, INPUT_COPIES = 2500, 4
MEASURE_SECONDS = 5.0
BATCH_CASES = 1000


class Intake:
    """Counts down the room last measured, so that most requests need not ask Redis first."""

    def __init__(self, board: Blackboard) -> None:
        self._board = board
        self._room_cases = self._room_bytes = self._measured_at = 0.0
        self.submit = Batcher[list[Submission], list[Acceptance]](
            self._serve, limit=BATCH_CASES, size=_size
        )

    async def _serve(self, requests: list[list[Submission]]) -> list[list[Acceptance]]:
        submissions = [submission for request in requests for submission in request]
        await self._take_room(submissions)
        outcomes = iter(await self._board.write(lambda _, outbox: outbox.accept(submissions)))
        return [list(islice(outcomes, len(request))) for request in requests]

    async def _take_room(self, submissions: list[Submission]) -> None:
        size = sum(CASE_BYTES + INPUT_COPIES * len(one.input) for one in submissions)
        old = time.monotonic() - self._measured_at > MEASURE_SECONDS
        if old or self._room_cases <= 0 or size > self._room_bytes:
            await self._measure()
        if self._room_cases <= 0:
            raise Overloaded(
                "backlog_full",
                f"{self._board.config.backlog_limit} cases are still to be worked or archived. "
                "Try again shortly. If this lasts, see that the agents and the controller run.",
            )
        if size > self._room_bytes:
            message = "Redis has too little memory left for this. Try again shortly, or send less."
            raise Overloaded("redis_full", message)
        self._room_cases -= len(submissions)
        self._room_bytes -= size

    async def _measure(self) -> None:
        counts = (await self._board.census()).counts
        backlog = sum(
            n for (*_, status), n in counts.items() if status not in ("waiting", "parked")
        )
        room_bytes = float("inf")
        for partition in self._board.partitions:
            memory = await server_info(partition.link, "memory")
            if limit := int(memory["maxmemory"]):
                room_bytes = min(room_bytes, limit * HIGH_WATER - int(memory["used_memory"]))
        self._room_cases = self._board.config.backlog_limit - backlog
        self._room_bytes, self._measured_at = room_bytes, time.monotonic()


def _size(request: list[Submission]) -> int:
    """A large input takes the places of several in its batch."""
    return len(request) + sum(len(one.input) for one in request) * BATCH_CASES // SCRIPT_BYTES
