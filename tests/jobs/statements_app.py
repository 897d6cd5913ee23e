"""An App with kinds of job of its own, whose jobs behave and misbehave as they are asked to."""

import os
import re
import signal
import subprocess
import tempfile
import time
from datetime import timedelta
from pathlib import Path

from pydantic import BaseModel

from phaseboard import PARK, App, Final, Outage, Phase, Refused, Workflow
from phaseboard.ext.jobs import JobKind, JobOverviewKey, WebhookEvent


class Claim(BaseModel):
    iban: str


class Statement(BaseModel):
    pid: int
    status: str | None = None


def behave(job):
    """Each run leaves a line in its notes: its process, its child's, and its scratch file."""
    does, notes = job.request["does"], Path(job.request["notes"])
    child = subprocess.Popen(["sleep", "600"])
    with notes.open("a") as file:
        print(os.getpid(), child.pid, tempfile.mkstemp()[1], file=file)
    job.progress(stage="begun")
    while does == "wait" and not notes.with_suffix(".go").exists():
        time.sleep(0.02)
    if does == "spin":
        re.match(r"(a+)+$", "a" * 60 + "b")
    elif does == "raise":
        raise ValueError("no paper")
    elif does == "refuse":
        raise Refused("closed", "The books are closed.")
    elif does == "meet an outage":
        raise Outage("printer_down", "The printer is away.")
    elif does == "die":
        os.kill(os.getpid(), signal.SIGKILL)
    elif does == "read a case":
        case = job.wait(job.engine.case("claim", job.request["id"]))
        return Statement(pid=os.getpid(), status=case.status)
    return Statement(pid=os.getpid())


def note_end(conn, outbox, job):
    if job.id.startswith("bad-end"):
        raise KeyError("ledger")
    outbox.note("", "accounts", {"type": "statement_ended", "job": job.id, "state": job.state})


async def tick(job):
    return {"at": job.engine.now_ms()}


async def ticks(engine):
    return len((await engine.read(TICK.recent, states=["done"])).items)


ONCE = JobKind("once", behave, slots=2, on_end=note_end)
REPEATABLE = JobKind("repeatable", behave, slots=2, idempotent=True)
BRIEF = JobKind("brief", behave, timeout=timedelta(seconds=2), idempotent=True, on_end=note_end)
MISSING = JobKind("missing", "no_such_module:run")
TICK = JobKind("tick", tick, every=timedelta(seconds=1))


def claims_app(*parts):
    app = App(
        Workflow(
            "claim",
            input=Claim,
            phases=[Phase("paying", edges=["paid"], on_error=PARK), Final("paid")],
        )
    )
    app.agent("paying", name="cashier")(lambda case, tools: None)
    app.add(*parts)
    return app


app = claims_app(
    ONCE,
    REPEATABLE,
    BRIEF,
    MISSING,
    WebhookEvent("claim", "settled", fields=["cents", "iban"], personal=["iban"], id_as="receipt"),
    WebhookEvent(None, "statement_ended", fields=["job", "state"]),
)
ticking = claims_app(TICK, JobOverviewKey("ticks", ticks))
twins = claims_app(ONCE, JobKind("once", tick))
