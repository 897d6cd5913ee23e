"""The real API on a loopback port, over a TestBoard's stores, so that a test can move the clock."""

import asyncio
import socket
from contextlib import contextmanager

import uvicorn

from phaseboard.api.app import create_api
from phaseboard.api.settings import ApiSettings
from phaseboard.cli.services import listen, local_url
from phaseboard.client import Client
from tests.support.servers import eventually

ADMIN_TOKEN = "the-admin-token-of-the-tests"


@contextmanager
def serving(board):
    """Yields the admin's client. Each call is another API, with an engine of its own."""
    api = create_api(board.app, board.config, ApiSettings(token=ADMIN_TOKEN))
    server = uvicorn.Server(uvicorn.Config(api, log_config=None, ws="none"))
    with listen("127.0.0.1", 0) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # as uvloop would
        url = local_url(listener)
        served = asyncio.run_coroutine_threadsafe(server.serve([listener]), board.loop)
        try:
            eventually(lambda: server.started or served.done())
            with Client(url, ADMIN_TOKEN, retry_seconds=0) as client:
                yield client
        finally:
            server.should_exit = True
            served.result()
