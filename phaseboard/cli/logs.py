"""One JSON object a line on stderr, from our own loggers and from libraries' alike."""

import logging
import sys
import threading
from pathlib import Path
from traceback import format_exception

import structlog
from structlog.typing import Processor

from phaseboard.cli.context import Setup
from phaseboard.cli.output import warn
from phaseboard.contracts.errors import Misconfigured
from phaseboard.contracts.redaction import process_redactor

# At INFO these write a line a request or a migration, some with whole URLs.
CHATTY = ("alembic", "httpcore", "httpx", "uvicorn")


def setup_with_logs(data: Path | None, apps: list[str] | None, no_orders: bool) -> Setup:
    setup = Setup.read(data, apps, no_orders)
    configure_logs(setup)
    return setup


def configure_logs(setup: Setup) -> None:
    if (level := logging.getLevelNamesMapping().get(setup.settings.log_level.upper())) is None:
        raise Misconfigured(
            "bad_setting", "PHASEBOARD_LOG_LEVEL must be debug, info, warning or error."
        )
    facts: list[Processor] = [
        structlog.contextvars.merge_contextvars,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso", key="at"),
        structlog.processors.format_exc_info,  # No local variables: they may hold secrets.
    ]
    structlog.configure(
        processors=[*facts, structlog.stdlib.ProcessorFormatter.wrap_for_formatter],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.stdlib.LoggerFactory(),
        cache_logger_on_first_use=True,
    )
    handler, redactor = logging.StreamHandler(), process_redactor()
    redactor.hide_settings(setup.values)
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            processors=[
                structlog.stdlib.ProcessorFormatter.remove_processors_meta,
                redactor,
                structlog.processors.JSONRenderer(),
            ],
            foreign_pre_chain=facts,
        )
    )
    logging.basicConfig(handlers=[handler], level=level, force=True)
    logging.captureWarnings(True)
    # Plain text, because it is usually a mistake in an App, read by the person who started it.
    sys.excepthook = lambda *failure: warn(redactor.clean("".join(format_exception(*failure))))
    threading.excepthook = lambda failure: logging.error("uncaught", exc_info=failure.exc_value)
    for name in CHATTY:
        logging.getLogger(name).setLevel(max(level, logging.WARNING))
