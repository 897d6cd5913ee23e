import secrets
import signal

import psutil
import pytest
from redis import Redis

from phaseboard.cli.folder import DataFolder
from tests.support.servers import eventually
from tests.support.system import alive


class Task:
    def __init__(self, shop, folder, tool, does):
        self.client, self.notes = shop.client, folder / secrets.token_hex(4)
        self.path = f"/v1/workflows/task/cases/{self.notes.name}"
        given = {"tool": tool, "does": does, "notes": str(self.notes)}
        self.client.request(
            "POST", self.path.rpartition("/")[0], {"id": self.notes.name, "input": given}
        )

    def runs(self):
        return list(map(int, self.notes.read_text().split())) if self.notes.exists() else []

    def until(self, status):
        def reached():
            case = self.client.request("GET", self.path)
            return case["status"] == status and case

        return eventually(reached, interval=0.1)

    def said(self):
        return self.until("done")["results"]["working"]["said"]


@pytest.fixture
def isolated_task(jobs_shop, tmp_path):
    """`isolated_task(tool, does)` gives a Task for an isolated tool of `jobs_shop`."""
    return lambda tool, does: Task(jobs_shop, tmp_path, tool, does)


def test_an_isolated_tool_runs_once_in_a_process_of_its_own(jobs_shop, isolated_task):
    tasks = [isolated_task(tool, "well") for tool in ("repeatable", "reading", "once")]
    refused = isolated_task("once", "refuse")
    servers = {process.pid for process in jobs_shop.processes().values()}
    for each in tasks:
        said, [pid] = each.said(), each.runs()
        assert said == f"well in {pid}" and pid not in servers
        events = jobs_shop.client.request("GET", f"{each.path}/events")["events"]
        told = [e["type"] for e in events if e["type"].startswith(("job", "tool"))]
        assert told == ["job_requested", "job_ended", "tool_call"]
    assert refused.said() == "no_thanks"


def test_a_tool_is_stopped_at_its_limits_of_time_and_memory(isolated_task):
    spinning, hoarding, roomy = (
        isolated_task("brief", "spin"),
        isolated_task("once", "hoard"),
        isolated_task("reading", "hoard"),
    )
    assert "time limit" in spinning.until("parked")["reason"]["message"]
    assert "more than its 64 MB" in hoarding.until("parked")["reason"]["message"]
    assert roomy.said().startswith("hoard")


def test_a_job_that_broke_off_runs_again_only_if_it_is_idempotent(jobs_shop, isolated_task):
    safe = [isolated_task("repeatable", "die once"), isolated_task("repeatable", "raise once")]
    unsafe, hopeless = isolated_task("once", "die once"), isolated_task("repeatable", "die")
    slow = isolated_task("once", "outlast its lease")
    for each in safe:
        assert each.said().endswith(str(each.runs()[1])) and len(each.runs()) == 2
    assert unsafe.until("parked")["reason"]["code"] == "outcome_unknown"
    assert len(unsafe.runs()) == 1
    jobs_shop.client.request("POST", f"{unsafe.path}/retry")
    assert unsafe.said().endswith(str(unsafe.runs()[1]))

    assert slow.said() and len(slow.runs()) == 1
    assert hopeless.until("parked")["reason"]["code"] == "job_failed"
    failed = jobs_shop.client.request("GET", "/v1/jobs")["failed"]
    assert "Its process ended with status -9." in [job["error"] for job in failed]


def test_a_job_outlives_its_dispatcher_and_an_emptied_redis(jobs_shop, isolated_task):
    running = isolated_task("repeatable", "hang once")
    first = psutil.Process(eventually(running.runs)[0])
    jobs_shop.freeze("jobs")
    queued = isolated_task("once", "well")
    queued.until("waiting")
    jobs_shop.client.request("GET", f"{queued.path}/events")  # which archives its request
    Redis.from_url(DataFolder(jobs_shop.data).notice("up")["redis_url"]).flushall()
    jobs_shop.kill("jobs", signal.SIGKILL)

    eventually(lambda: not alive(first))
    assert running.said().endswith(str(running.runs()[1]))
    assert queued.said() and len(queued.runs()) == 1
