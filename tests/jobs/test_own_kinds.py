"""An App's own kinds of job and webhook events, run by a real `phaseboard jobs`."""

import json
import secrets
import signal
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

import psutil
import pytest
from redis import Redis

from phaseboard import Conflict, Misconfigured
from phaseboard.api.erasure import ErasureRequest, erase
from phaseboard.blackboard.controller import Controller
from phaseboard.ext.cases import ERASED, Caller
from phaseboard.ext.jobs import JobKind, WebhookEvent
from phaseboard.jobs import webhooks
from phaseboard.jobs.events import EventCatalog
from phaseboard.jobs.in_process import run_due_jobs
from phaseboard.jobs.overview import job_overview
from phaseboard.jobs.settings import JobSettings
from phaseboard.storage.redis_server import RedisServer
from phaseboard.testing import TestBoard
from tests.jobs import statements_app
from tests.jobs.statements_app import BRIEF, MISSING, ONCE, REPEATABLE, TICK, claims_app, tick
from tests.support.paths import ROOT
from tests.support.servers import eventually
from tests.support.system import System, alive

ADMIN = Caller("test", "admin")
LOCAL = {"webhook_networks": "127.0.0.1"}


class Rig:
    """A TestBoard of one of the Apps, and the settings for `phaseboard jobs` to join it."""

    def __init__(self, board, system, app_name):
        self.board, self.system, self._app_name = board, system, app_name

    def start_jobs(self):
        self.system.start("jobs", "--no-orders", "--app", f"statements_app:{self._app_name}")

    def call(self, operation, *args):
        return self.board.wait(operation(self.board.engine, ADMIN, *args))

    def write(self, work, *args):
        return self.board.wait(self.board.engine.write(work, *args))

    def read(self, work, *args, **kwargs):
        return self.board.wait(self.board.engine.read(work, *args, **kwargs))


class Queued:
    def __init__(self, rig, kind, does, prefix="job", **more):
        self.rig, self.kind, self.id = rig, kind, f"{prefix}-{secrets.token_hex(4)}"
        self.notes = rig.system.folder / self.id
        rig.write(kind.queue, self.id, {"does": does, "notes": self.notes} | more)

    def now(self):
        return self.rig.read(self.kind.get, self.id)

    def until(self, state):
        return eventually(lambda: (job := self.now()).state == state and job)

    def begun(self):
        eventually(lambda: self.now().result == {"stage": "begun"})
        return self

    def go_on(self):
        self.notes.with_suffix(".go").touch()

    def runs(self):
        return [line.split() for line in self.notes.read_text().splitlines()]

    def left_nothing(self):
        def runs(pid):
            try:
                return alive(psutil.Process(int(pid)))
            except psutil.NoSuchProcess:
                return False

        return not any(
            runs(pid) or runs(child) or Path(scratch).exists()
            for pid, child, scratch in self.runs()
        )


@contextmanager
def open_rig(folder, app_name="app", **settings):
    with TestBoard(getattr(statements_app, app_name)) as board:
        config = board.config
        settings |= {"redis_url": config.redis_url, "database_url": config.database_url}
        settings |= {"audit_key": config.audit_key.decode(), "partitions": 1, "lease_seconds": 2}
        with System(folder, cwd=ROOT / "tests/jobs", **settings, **LOCAL) as system:
            yield Rig(board, system, app_name)


@pytest.fixture(scope="module")
def statements_rig(tmp_path_factory):
    """The App of statements_app.py, with a `phaseboard jobs` that the module's tests share."""
    with open_rig(tmp_path_factory.mktemp("rig")) as rig:
        rig.start_jobs()
        yield rig


@pytest.fixture
def heard_by_receiver(statements_rig, receiver):
    """Subscribes `receiver` to every event, and gives the data that it was sent of one type."""
    rig = statements_rig
    endpoint = rig.call(webhooks.add_webhook, receiver.url, None, JobSettings(**LOCAL))

    def heard(name):
        rig.board.wait(Controller(rig.board.engine.board).sweep())
        rig.board.wait(rig.board.engine.catch_up())
        events = [json.loads(body) for _, _, body in receiver.requests]
        return [event["data"] for event in events if event["type"] == name]

    yield heard
    rig.call(webhooks.remove_webhook, endpoint["id"])


def test_a_job_is_queued_once_and_only_if_its_transaction_commits(statements_rig):
    rig = statements_rig

    def change_of_mind(conn, outbox):
        ONCE.queue(conn, outbox, "never")
        raise Conflict("no", "Not after all.")

    with pytest.raises(Conflict, match="after all"):
        rig.write(change_of_mind)
    assert rig.read(ONCE.get, "never") is None

    job = Queued(rig, ONCE, "read a case", id=rig.board.run({"iban": "DE1"}).id)
    assert rig.write(ONCE.queue, job.id, {"does": "raise"}) is False
    with pytest.raises(Conflict, match="another kind"):
        rig.write(REPEATABLE.queue, job.id)
    done = job.until("done")
    [[pid, _, _]] = job.runs()
    assert done.result == {"pid": int(pid), "status": "done"}
    assert rig.read(ONCE.recent).items[0] == done
    eventually(job.left_nothing)


def test_no_more_jobs_run_than_their_kind_has_slots(statements_rig):
    first, second = (Queued(statements_rig, ONCE, "wait").begun() for _ in range(2))
    third = Queued(statements_rig, ONCE, "well")
    Queued(statements_rig, REPEATABLE, "well").until("done")
    assert third.now().state == "queued"
    first.go_on()
    third.until("done")
    second.go_on()
    second.until("done")


@pytest.mark.parametrize(
    ("kind", "does", "runs", "error"),
    [
        (ONCE, "raise", 1, "no paper"),
        (ONCE, "die", 1, "Its process ended with status -9."),
        (ONCE, "meet an outage", 1, "The printer is away."),
        (REPEATABLE, "raise", 3, "no paper"),
        (REPEATABLE, "refuse", 1, "The books are closed."),
        (BRIEF, "spin", 1, "It was stopped at its time limit."),
    ],
    ids=lambda value: getattr(value, "name", value),
)
def test_a_job_that_fails_says_why_and_leaves_nothing(statements_rig, kind, does, runs, error):
    job = Queued(statements_rig, kind, does)
    failed = job.until("failed")
    assert error in failed.error and failed.result is None and len(job.runs()) == runs
    eventually(job.left_nothing)


def test_a_kind_acts_when_its_job_ends_however_it_ends(statements_rig, heard_by_receiver):
    well, dead = Queued(statements_rig, ONCE, "well"), Queued(statements_rig, ONCE, "die")
    for job, state in ((well, "done"), (dead, "failed")):
        told = {"job": job.id, "state": state}
        eventually(lambda told=told: told in heard_by_receiver("system.statement_ended"))


def test_a_kind_that_is_broken_or_unknown_harms_no_other(statements_rig):
    rig = statements_rig
    unknown = Queued(rig, JobKind("of-another-app", tick), "well")
    untouched = unknown.now()
    bad_ends = [Queued(rig, ONCE, does, "bad-end") for does in ("well", "die")]
    assert "no_such_module" in Queued(rig, MISSING, "well").until("failed").error
    assert all("could not be ended" in job.until("failed").error for job in bad_ends)
    Queued(rig, ONCE, "well").until("done")

    eventually(lambda: not rig.system.process("jobs").children())
    assert unknown.now() == untouched and untouched.state == "queued"
    assert rig.call(job_overview)["counts"]["of-another-app"] == {"queued": 1}


def test_a_job_ends_with_its_worker(statements_rig):
    job = Queued(statements_rig, ONCE, "wait").begun()
    psutil.Process(int(job.runs()[0][0])).parent().kill()
    assert job.until("failed").error == "Its process ended with status -9."
    eventually(job.left_nothing)


def test_an_own_event_sends_only_its_fields_and_loses_the_personal_ones_at_an_erasure(
    statements_rig, heard_by_receiver
):
    rig = statements_rig
    gone, kept = (rig.board.run({"iban": iban}).id for iban in ("DE89", "FR14"))

    def settle(conn, outbox, claim, iban):
        event = {"type": "settled", "id": "r1", "cents": 1250, "iban": iban, "note": "private"}
        outbox.note(f"claim/{claim}", "accounts", event)
        outbox.note(f"claim/{claim}", "accounts", {"type": "not_declared"})

    def sent(claim, iban):
        return {"id": claim, "cents": 1250, "iban": iban, "receipt": "r1"}

    rig.write(settle, gone, "DE89")
    rig.write(settle, kept, "FR14")
    about_them = Queued(rig, REPEATABLE, "well", case=f"claim/{gone}")
    eventually(lambda: len(heard_by_receiver("claim.settled")) == 2)
    assert sent(gone, "DE89") in heard_by_receiver("claim.settled")
    about_them.until("done")

    rig.call(erase, ErasureRequest(case=f"claim/{gone}"))
    logged = rig.call(webhooks.list_deliveries).items
    assert "claim.not_declared" not in {each["type"] for each in logged}
    data = [each["payload"]["data"] for each in logged]
    assert sent(gone, ERASED) in data and sent(kept, "FR14") in data
    assert about_them.now() is None


def test_jobs_finish_at_a_stop_and_end_at_a_kill_even_if_they_never_return(tmp_path):
    with open_rig(tmp_path) as rig:
        rig.start_jobs()
        draining = Queued(rig, ONCE, "wait").begun()
        jobs = rig.system.process("jobs")
        for process in (jobs, *jobs.children(), psutil.Process(int(draining.runs()[0][0]))):
            process.terminate()
        draining.go_on()
        assert rig.system.started["jobs"].wait(30) == 0 and draining.now().state == "done"

        rig.start_jobs()
        spinning = Queued(rig, ONCE, "spin").begun()
        rig.system.kill("jobs", signal.SIGKILL)
        eventually(spinning.left_nothing)
        rig.start_jobs()
        assert spinning.until("failed").error == "Its process went silent."
        assert len(spinning.runs()) == 1


def test_a_running_job_needs_nothing_of_the_redis_that_rq_uses(tmp_path):
    (tmp_path / "rq").mkdir()
    with (
        RedisServer(tmp_path / "rq") as redis,
        open_rig(tmp_path, jobs_redis_url=redis.url) as rig,
    ):
        rig.start_jobs()
        spinning, waiting = Queued(rig, BRIEF, "spin"), Queued(rig, ONCE, "wait").begun()
        eventually(spinning.notes.exists)
        Redis.from_url(redis.url).flushall()
        assert spinning.until("failed").error == "It was stopped at its time limit."
        Redis.from_url(redis.url).shutdown(nosave=True)
        waiting.go_on()
        assert waiting.until("done").attempts == 1


def test_a_periodic_kind_runs_once_for_each_period(tmp_path):
    with open_rig(tmp_path, "ticking") as rig:
        rig.start_jobs()
        eventually(lambda: rig.call(job_overview)["ticks"] >= 2)
        page = rig.read(TICK.recent, limit=1, states=["done"])
        older = rig.read(TICK.recent, page.next, states=["done"])
        assert page.items[0].created_ms > older.items[0].created_ms
        for job in (*page.items, *older.items):
            assert job.created_ms % 1000 == 0 and job.id == f"tick-{job.created_ms}"


def test_two_kinds_of_one_name_are_refused_at_start(tmp_path):
    system = System(tmp_path, cwd=ROOT / "tests/jobs")
    ended = system.run("up", "--port", 0, "--no-orders", "--app", "statements_app:twins")
    assert ended.returncode != 0 and "two kinds of job called 'once'" in ended.stderr


def test_due_jobs_can_be_run_in_the_process_of_a_test():
    daily = JobKind("daily", tick, every=timedelta(days=1))
    with TestBoard(claims_app(daily)) as board:
        engine = board.engine
        board.wait(engine.write(daily.queue, "by-hand"))
        assert board.wait(run_due_jobs(engine)) == 1
        assert board.wait(run_due_jobs(engine)) == 0
        board.advance(days=1)
        assert board.wait(run_due_jobs(engine)) == 1
        states = [job.state for job in board.wait(engine.read(daily.recent)).items]
        assert states == ["queued", "done", "done"]


@pytest.mark.parametrize(
    ("declare", "complaint"),
    [
        (lambda: JobKind("a b", tick), "its name"),
        (lambda: JobKind("a", tick, slots=0), "one slot"),
        (lambda: JobKind("a", tick, timeout=30), "must be a timedelta"),
        (lambda: WebhookEvent("claim", "a", fields="iban"), "a list of names"),
        (lambda: WebhookEvent("claim", "a", personal=["iban"]), "among its fields"),
        (lambda: WebhookEvent(None, "a", fields=["iban"], personal=["iban"]), "nothing personal"),
        (lambda: EventCatalog(claims_app(WebhookEvent("claims", "a"))), "no workflow"),
        (lambda: EventCatalog(claims_app(WebhookEvent("claim", "paid"))), "two webhook events"),
    ],
)
def test_a_slip_in_a_declaration_is_named(declare, complaint):
    with pytest.raises(Misconfigured, match=complaint):
        declare()
