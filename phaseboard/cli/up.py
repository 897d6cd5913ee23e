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

from phaseboard.cli import commands
from phaseboard.cli.context import POSTED_COMMANDS, STORES, Setup, data_folder, demo_folder
from phaseboard.cli.declarations import Demo
from phaseboard.cli.loading import import_attribute
from phaseboard.cli.options import DEFAULT_HOST, DEFAULT_PORT, Apps, Data, Host, NoOrders, Port
from phaseboard.cli.output import say
from phaseboard.contracts.errors import Misconfigured

if TYPE_CHECKING:
    import socket

    from phaseboard.cli.supervisor import Child

LEFTOVER_SECONDS = 15  # How long the processes of a killed `up` may take to end.


def up(
    data: Data = None,
    host: Host = DEFAULT_HOST,
    port: Port = DEFAULT_PORT,
    demo: Annotated[
        bool,
        Option("--demo", help="Run the App's demo, with made-up cases, in a separate folder."),
    ] = False,
    apps: Apps = None,
    no_orders: NoOrders = False,
) -> None:
    """Starts the API, the controller and a process per agent. Unless PHASEBOARD_REDIS_URL and
    PHASEBOARD_DATABASE_URL name your own servers, it keeps a private Redis and SQLite in the data
    folder. Ctrl-C or SIGTERM lets calls under way finish, then stops everything.
    """
    gc.disable()  # Collecting while importing costs time, and leaves holes in shared pages.
    from sqlalchemy import URL

    from phaseboard.agents.processes import drain_seconds
    from phaseboard.cli import services
    from phaseboard.cli.logs import configure_logs
    from phaseboard.cli.supervisor import Supervisor
    from phaseboard.storage.database import Database
    from phaseboard.storage.redis_server import RedisServer

    setup = Setup.read(data, apps, no_orders, join=False)
    configure_logs(setup)
    if chosen_demo := _find_demo(setup) if demo else None:
        setup = _for_demo(setup, chosen_demo, data)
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
        if redis:
            redis.options += ["--maxmemory", f"{setup.config.redis_memory_mb}mb"]
        children = _children(setup, listener, chosen_demo)
        declared = commands.declared_by_all(setup.settings)
        if redis:
            stack.enter_context(redis)  # Entered before the children, so stopped after them.
        folder.post("up", values | {POSTED_COMMANDS: commands.encode(declared)})
        call_seconds = drain_seconds(setup.app, setup.config)
        supervisor = stack.enter_context(
            Supervisor(children, redis, [lock, listener], call_seconds)
        )
        if supervisor.watch(until=partial(_healthy, url)):
            _welcome(setup, url)
            supervisor.watch()


def _children(setup: Setup, listener: socket.socket, demo: Demo | None) -> list[Child]:
    from phaseboard.cli import services
    from phaseboard.cli.jobs import dispatcher
    from phaseboard.cli.supervisor import Child

    def child(
        name: str, service: services.Service, *keeps: socket.socket, first: bool = False
    ) -> Child:
        return Child(name, partial(services.run, name, service, supervised=True), keeps, first)

    return [
        child("api", services.api(setup, listener), listener),
        child("controller", services.controller(setup)),
        Child("jobs", dispatcher(setup), stops_first=True),
        *(
            child(f"agent {name}", services.agent(setup, name), first=True)
            for name in setup.app.agent_names
        ),
        *([child("demo", services.demo(setup, demo), first=True)] if demo else []),
    ]


def _find_demo(setup: Setup) -> Demo:
    if not (spec := commands.declared_by_main_app(setup.settings).demo):
        message = "The App declares no demo. For the built-in one, leave out --no-orders."
        raise Misconfigured("bad_setting", message)
    demo: Demo = import_attribute(spec, setup.settings.app_dir)
    return demo


def _for_demo(setup: Setup, demo: Demo, data: Data) -> Setup:
    """A demo's cases reach no real store."""
    values = {name: value for name, value in setup.values.items() if name not in STORES}
    if demo.app:
        values["app"] = ",".join([*setup.settings.app, demo.app])
    return Setup(demo_folder(data), {**demo.defaults, **values, **demo.overrides}, running={})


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
    if commands.declared_by_main_app(setup.settings).workflow:
        option = f" --data {shlex.quote(str(setup.folder))}" if elsewhere else ""
        say(f"  Try        phaseboard list{option}")
    say("\nCtrl-C stops everything.")
