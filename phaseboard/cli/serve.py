"""Commands that run one server process each."""

from typing import Annotated

import structlog
from typer import Argument

from phaseboard.cli import services
from phaseboard.cli.logs import setup_with_logs
from phaseboard.cli.options import DEFAULT_HOST, DEFAULT_PORT, Apps, Data, Host, NoOrders, Port


def api(
    host: Host = DEFAULT_HOST,
    port: Port = DEFAULT_PORT,
    data: Data = None,
    apps: Apps = None,
    no_orders: NoOrders = False,
) -> None:
    """Run as many as you like. With no URLs set, it joins the data folder's `up`."""
    setup = setup_with_logs(data, apps, no_orders)
    with services.listen(host, port) as listener:
        service, url = services.api(setup, listener), services.local_url(listener)
        with setup.folder.lock("api", wait_seconds=0.05) as first:
            if first:
                setup.folder.post("api", {"url": url, "token": setup.token})
            structlog.get_logger().info("listening", process="api", url=url)
            services.run("api", service)


def controller(data: Data = None, apps: Apps = None, no_orders: NoOrders = False) -> None:
    """Run as many as you like. With no URLs set, it joins the data folder's `up`."""
    services.run("controller", services.controller(setup_with_logs(data, apps, no_orders)))


def agent(
    name: Annotated[
        str, Argument(help="An agent of the built-in App or of --app. `up` lists them.")
    ],
    data: Data = None,
    apps: Apps = None,
    no_orders: NoOrders = False,
) -> None:
    """Run as many as you like. With no URLs set, it joins the data folder's `up`."""
    services.run(f"agent {name}", services.agent(setup_with_logs(data, apps, no_orders), name))
