"""What a server process runs, whether `up` forked it or it was started by itself."""

import asyncio
import gc
import os
import signal
import socket
import sys
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial
from ipaddress import ip_address

import structlog
import uvloop

from phaseboard.agents.processes import run_agent, run_controller
from phaseboard.cli.context import Setup
from phaseboard.cli.declarations import Demo
from phaseboard.cli.output import say
from phaseboard.cli.supervisor import StopRequests
from phaseboard.contracts.errors import Misconfigured, Outage
from phaseboard.engine.engine import Engine

Service = Callable[[asyncio.Event], Awaitable[None]]

# A batch makes many objects that die by reference count. Scanning them meanwhile is wasted time.
GC_THRESHOLD = (200_000, 20, 20)
# An SQL thread asks for the interpreter again after every statement. With Python's 5 ms, a busy
# event loop would make each transaction wait that long a dozen times.
SWITCH_SECONDS = 0.0003
OPEN_REQUEST_SECONDS = 3  # How long a stopping API waits for requests under way.
EXIT_SECONDS = 2  # How long a process that has drained waits for its threads.
KEEP_ALIVE_SECONDS = 75  # Longer than a proxy's, or it would reuse a connection as it closes.


def run(name: str, service: Service, *, supervised: bool = False) -> None:
    """Serve until SIGTERM or Ctrl-C, then drain. A second one ends the process at once.

    A process that is `supervised` leaves Ctrl-C and haste to `up`, which stops them in order.
    """
    requests = StopRequests()
    # Python would wait for ever for a hung thread, or a task that swallows its cancellation.
    last_resort = threading.Timer(EXIT_SECONDS, os._exit, [1])
    last_resort.daemon = True

    async def main() -> None:
        stop, loop = asyncio.Event(), asyncio.get_running_loop()

        def on_signal(number: int, _: object) -> None:
            if supervised and number == signal.SIGINT:
                return
            requests.add(number)
            if requests.hurry and not supervised:
                os._exit(1)
            if not loop.is_closed():
                loop.call_soon_threadsafe(stop.set)

        # Unlike the loop's own handlers, these also run while a tool blocks it.
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, on_signal)
        try:
            await service(stop)
            last_resort.args = [0]
        finally:
            last_resort.start()

    structlog.contextvars.bind_contextvars(process=name)
    sys.setswitchinterval(SWITCH_SECONDS)
    gc.freeze()
    gc.set_threshold(*GC_THRESHOLD)
    gc.enable()
    try:
        uvloop.run(main())
    finally:
        last_resort.cancel()


def controller(setup: Setup) -> Service:
    return partial(run_controller, setup.app, setup.config)


def agent(setup: Setup, name: str) -> Service:
    if name not in setup.app.agent_names:
        known = ", ".join(setup.app.agent_names)
        raise Misconfigured("unknown_agent", f"There is no agent {name!r}. There are: {known}.")
    return partial(run_agent, setup.app, setup.config, name)


def api(setup: Setup, listener: socket.socket) -> Service:
    import uvicorn

    from phaseboard.api.app import create_api
    from phaseboard.cli.parts import check_parts
    from phaseboard.dashboard.app import mount

    class Server(uvicorn.Server):
        @contextmanager
        def capture_signals(self) -> Iterator[None]:
            yield  # `run` has them.

    app, config, settings = setup.app, setup.config, setup.api_settings
    check_parts(app)

    async def serve(stop: asyncio.Event) -> None:
        web = create_api(app, config, settings, stop)
        mount(web, stop)
        options = uvicorn.Config(
            web,
            lifespan="off",  # Entered below, where a wrong configuration keeps its message.
            ws="none",
            log_config=None,
            access_log=False,  # A sign-in link carries a secret.
            server_header=False,
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=OPEN_REQUEST_SECONDS,
        )
        server = Server(options)
        stopping = asyncio.create_task(stop.wait())
        stopping.add_done_callback(lambda _: setattr(server, "should_exit", True))
        async with web.router.lifespan_context(web):
            # Remote agents' calls run here.
            drained = asyncio.create_task(_drain(web.state.engine, stop))
            await server.serve([listener])
            if stop.is_set():
                await drained

    return serve


async def _drain(engine: Engine, stop: asyncio.Event) -> None:
    await stop.wait()
    await engine.toolbox.drain()


def demo(setup: Setup, chosen: Demo) -> Service:
    from phaseboard.client import Client

    def tell(text: str, path: str) -> None:
        say(f"\n{text}\n  {setup.values['url']}{path}")

    async def serve(stop: asyncio.Event) -> None:
        stopped = threading.Event()
        stopping = asyncio.create_task(stop.wait())
        stopping.add_done_callback(lambda _: stopped.set())
        with Client(setup.values["url"], setup.token, retry_seconds=2) as client:
            try:
                await asyncio.to_thread(chosen.run, client, stopped, tell)
            except Outage:
                if not stop.is_set():  # The API stops at the same moment.
                    raise
        await stopping

    return serve


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0]
        raise Misconfigured(
            "cannot_listen",
            f"Cannot listen on {host}:{port}: {cause}. Choose another --port or --host.",
        ) from None


def local_url(listener: socket.socket) -> str:
    """Where a client on this machine reaches the listener."""
    host, port = listener.getsockname()[:2]
    address = ip_address(host)
    if address.version == 6:
        return f"http://[{'::1' if address.is_unspecified else host}]:{port}"
    return f"http://{'127.0.0.1' if address.is_unspecified else host}:{port}"
