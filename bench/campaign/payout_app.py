"""The App that runs beside the shop, and its line to the bank in the campaign's own process."""

import asyncio
import os
import random
import socket
import threading
from collections import deque
from contextlib import asynccontextmanager

import msgspec

from phaseboard import PARK
from tests.support.payouts.app import make_app
from tests.support.payouts.bank import Answer, Request
from tests.support.payouts.design import KINDS, UNDOING, Design, PhaseDesign, ToolDesign
from tests.support.payouts.tools import Wire, on_loop

BANK_SOCKET = "CAMPAIGN_BANK"
# Before a worker takes a case that has crashed twice, it waits for all its turns to end. So agents
# that block have a process of their own, or they would hold up the rest after each kill.
SLOW_AGENT = "sleeper"
DESIGN = Design(
    tools=[
        ToolDesign(
            f"{kind}{'_lookup' * lookup}{'_gated' * gated}",
            kind,
            plain=lookup != gated and kind != "batch",
            lookup=lookup,
            gated=gated,
            limited=gated and lookup,
        )
        for kind in KINDS
        for lookup in (False, True)
        for gated in (False, True)
    ],
    phases=[
        PhaseDesign("first", on_error="failed", undo="cancelled", attempts=6),
        PhaseDesign("second", True, UNDOING, UNDOING, back="second", attempts=6),
        PhaseDesign("third", False, PARK, UNDOING, 3, "failed", agent=SLOW_AGENT),
        PhaseDesign("fourth", True, "failed", "cancelled", agent=SLOW_AGENT),
    ],
    timeout=2,
    turn_timeout=6,
    approval_expires=600,
    mischief=0.05,
)

_encode = msgspec.json.encode
_decode_request = msgspec.json.Decoder(tuple[str, Request, list]).decode
_decode_answer = msgspec.json.Decoder(Answer | str | int | bool | None).decode


class _Lines(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport, self._rest = transport, b""

    def data_received(self, data):
        *lines, self._rest = (self._rest + data).split(b"\n")
        self.hear(lines)


class _Teller(_Lines):
    def __init__(self, bank):
        self._bank = bank

    def hear(self, lines):
        answers = [
            _encode(getattr(self._bank, method)(request, *args)) + b"\n"
            for method, request, args in map(_decode_request, lines)
        ]
        self.transport.write(b"".join(answers))


class _Customer(_Lines):
    def __init__(self):
        self.waiting = deque()

    def hear(self, lines):
        for line in lines:
            if not (answer := self.waiting.popleft()).done():
                answer.set_result(line)


class SocketWire(Wire):
    """One connection for the event loop, and one for each thread."""

    def __init__(self):
        self.process = str(os.getpid())
        self._connecting, self._threads = None, threading.local()

    async def ask(self, method, request, *args):
        line = _encode((method, request, args)) + b"\n"
        return _decode_answer(await self._on_loop(line) if on_loop() else self._on_thread(line))

    def chance(self, case_id):
        return random

    async def _on_loop(self, line):
        loop = asyncio.get_running_loop()
        if not self._connecting:
            connect = loop.create_unix_connection(_Customer, os.environ[BANK_SOCKET])
            self._connecting = loop.create_task(connect)
        transport, customer = await asyncio.shield(self._connecting)
        customer.waiting.append(answer := loop.create_future())
        transport.write(line)
        return await answer

    def _on_thread(self, line):
        if not hasattr(self._threads, "socket"):
            self._threads.socket = socket.socket(socket.AF_UNIX)
            self._threads.socket.connect(os.environ[BANK_SOCKET])
        self._threads.socket.sendall(line)
        return self._threads.socket.recv(4096)


@asynccontextmanager
async def serving(bank, path):
    loop = asyncio.get_running_loop()
    server = await loop.create_unix_server(lambda: _Teller(bank), path, backlog=4096)
    try:
        yield bank
    finally:
        server.close()


app = make_app(DESIGN, SocketWire)
