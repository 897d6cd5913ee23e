"""`phaseboard up`: the whole system in the foreground."""

from __future__ import annotations

import gc
import shlex
from contextlib import ExitStack, closing
from functools import partial
from http.client import HTTPConnection, HTTPException
from typing import TYPE_CHECKING, Annotated
from urllib.parse import urlsplit

from typer import Option

from phaseboard.cli.context import STORES, Setup, data_folder, demo_folder
from phaseboard.cli.options import DEFAULT_HOST, DEFAULT_PORT, Apps, Data, Host, NoOrders, Port
from phaseboard.cli.output import say
from phaseboard.contracts.errors import Misconfigured

if TYPE_CHECKING:
    import socket

    from phaseboard.cli.supervisor import Child

DEMO_DEFAULTS = {"shipping": "auto", "volume_discount": "10%>1000"}
LEFTOVER_SECONDS = 15  # How long the processes of a killed `up` may take to end.


def up(
    data: Data = None,
    host: Host = DEFAULT_HOST,
    port: Port = DEFAULT_PORT,
    demo: Annotated[
        bool,
        Option("--demo", help="Add sandbox payments, a catalog and orders, in a separate folder."),
    ] = False,
    apps: Apps = None,
    no_orders: NoOrders = False,
) -> None:
    """Starts the API, the controller and a process per agent. Unless PHASEBOARD_REDIS_URL and
    PHASEBOARD_DATABASE_URL name your own servers, it keeps a private Redis and SQLite in the data
    folder. Ctrl-C or SIGTERM lets work under way finish, then stops everything.
    """
    gc.disable()  # Collecting while importing costs time, and leaves holes in shared pages.
    from sqlalchemy import URL

    from phaseboard.cli import services
    from phaseboard.cli.logs import configure_logs
    from phaseboard.cli.supervisor import Supervisor
    from phaseboard.storage.database import Database
    from phaseboard.storage.redis_server import RedisServer

    setup = Setup.read(data, apps, no_orders, join=False)
    configure_logs(setup.values.get("log_level", "info"))
    if demo:
        setup = _for_demo(setup, data)
    elif setup.folder.demo_mark.exists():
        raise Misconfigured(
            "demo_folder", f"{setup.folder} holds a demo. Add --demo, or choose another --data."
        )
    folder, values = setup.folder, setup.values
    with ExitStack() as stack:
        lock = stack.enter_context(folder.lock("up"))
        # Unlike that lock, this one stays open in the children, so it outlives a killed `up`.
        if not lock or not stack.enter_context(folder.lock("processes", LEFTOVER_SECONDS)):
            where = f", at {url}" if not lock and (url := folder.notice("up").get("url")) else ""
            raise Misconfigured(
                "already_running", f"phaseboard is already running on {folder}{where}."
            )
        if demo:
            folder.demo_mark.touch()
        redis = None if "redis_url" in values else RedisServer(folder.redis)
        if redis:
            values["redis_url"] = redis.url
        sqlite = URL.create("sqlite", database=str(folder.database))
        values.setdefault("database_url", sqlite.render_as_string())
        Database(values["database_url"])  # Connects to nothing, but loads the driver to share.
        listener = stack.enter_context(services.listen(host, port))
        url = values["url"] = services.local_url(listener)
        children = _children(setup, listener, demo)
        if redis:
            stack.enter_context(redis)  # Entered before the children, so stopped after them.
        folder.post("up", values)
        supervisor = stack.enter_context(Supervisor(children, redis, private=[lock, listener]))
        if supervisor.watch(until=partial(_healthy, url)):
            _welcome(setup, url)
            supervisor.watch()


def _children(setup: Setup, listener: socket.socket, demo: bool) -> list[Child]:
    from phaseboard.cli import services
    from phaseboard.cli.jobs import dispatcher
    from phaseboard.cli.supervisor import Child

    def child(name: str, service: services.Service, *keeps: socket.socket) -> Child:
        return Child(name, partial(services.run, name, service), keeps)

    return [
        child("api", services.api(setup, listener), listener),
        child("controller", services.controller(setup)),
        Child("jobs", dispatcher(setup)),
        *(child(f"agent {name}", services.agent(setup, name)) for name in setup.app.agent_names),
        *([child("demo", services.demo(setup))] if demo else []),
    ]


def _for_demo(setup: Setup, data: Data) -> Setup:
    """The demo's orders reach no real store and no real payment provider."""
    if not setup.has_orders:
        raise Misconfigured("bad_setting", "--demo shows orders, so leave out --no-orders.")
    values = {name: value for name, value in setup.values.items() if name not in STORES}
    values |= {"app": f"{values.get('app', '')} phaseboard.shop.demo:app"}
    values.setdefault("app_dir", str(demo_folder(data)))
    return Setup(demo_folder(data), DEMO_DEFAULTS | values | {"payments": "sandbox"})


def _healthy(url: str) -> bool:
    with closing(HTTPConnection(urlsplit(url).netloc, timeout=0.5)) as connection:
        try:
            connection.request("GET", "/healthz")
            return connection.getresponse().status == 200
        except (OSError, HTTPException):
            return False


def _welcome(setup: Setup, url: str) -> None:
    from phaseboard.dashboard.links import sign_in_link

    elsewhere = setup.folder != data_folder()
    say(f"phaseboard is up at {url}\n")
    say(f"  Dashboard  {sign_in_link(url, setup.token)}")
    say(f"  Data       {setup.folder}")
    say(f"  Agents     {', '.join(setup.app.agent_names)}")
    if setup.has_orders:
        option = f" --data {shlex.quote(str(setup.folder))}" if elsewhere else ""
        say(f"  Try        phaseboard list{option}")
    say("\nCtrl-C stops everything.")
