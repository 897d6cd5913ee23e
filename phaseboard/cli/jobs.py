"""`phaseboard jobs`: slow work on the side, on RQ."""

import gc
from collections.abc import Callable

import structlog

from phaseboard.cli.context import Setup
from phaseboard.cli.logs import setup_with_logs
from phaseboard.cli.options import Apps, Data, NoOrders
from phaseboard.jobs.dispatcher import Dispatcher
from phaseboard.jobs.settings import JobSettings


def jobs(data: Data = None, apps: Apps = None, no_orders: NoOrders = False) -> None:
    """Run as many as you like. With no URLs set, it joins the data folder's `up`."""
    dispatcher(setup_with_logs(data, apps, no_orders))()


def dispatcher(setup: Setup) -> Callable[[], None]:
    app, config, settings = setup.app, setup.config, setup.load(JobSettings)

    def serve() -> None:
        structlog.contextvars.bind_contextvars(process="jobs")
        gc.freeze()  # so that its workers go on sharing these pages
        Dispatcher(app, config, settings).run()

    return serve
