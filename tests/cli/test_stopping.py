"""How real processes stop, with calls under way and with threads that hang."""

import os
import signal

import redis

from phaseboard.cli.folder import DataFolder
from tests.support.servers import eventually
from tests.support.system import System, alive

APP = """
import threading, time
from datetime import timedelta
from pathlib import Path
from pydantic import BaseModel
from phaseboard import PARK, App, Final, Phase, Workflow, tool
from phaseboard.agents import processes

processes.HUNG_THREADS = 2

class Job(BaseModel):
    name: str = ""

@tool
def wire(job: Job) -> None:
    Path(f"{job.name}.begun").touch()
    while not Path(f"{job.name}.answered").exists():
        time.sleep(0.01)

def workflow(name, **options):
    phase = Phase(name, edges=["done"], on_error=PARK, attempts=1, **options)
    return Workflow(name, input=Job, phases=[phase, Final("done")])

app = App(workflow("paying", tools=[wire]), workflow("hanging", timeout=timedelta(seconds=0.1)))

@app.agent("paying")
def payer(case, tools):
    tools.call_sync(wire, case.input)

@app.agent("hanging")
def hanger(case, tools):
    threading.Event().wait()
"""


def up(folder):
    (folder / "slow.py").write_text(APP)
    return System(folder, redis_memory_mb=64).up("--app", "slow:app", "--no-orders")


def test_up_keeps_all_running_for_calls_under_way_until_a_second_signal(tmp_path):
    with up(tmp_path) as system:
        everything = system.processes().values()
        with redis.from_url(DataFolder(system.data).notice("up")["redis_url"]) as link:
            assert link.info("memory")["maxmemory"] == 64 * 2**20
        for name in ("first", "second"):
            system.client.submit_case("paying", name, {"name": name})
            eventually((tmp_path / f"{name}.begun").exists)
        os.killpg(system.started["up"].pid, signal.SIGINT)  # as Ctrl-C does
        eventually(lambda: "agent payer" in system.log().partition("for work under way in")[2])
        assert '"paying/second"' in system.log()
        (tmp_path / "first.answered").touch()
        assert system.client.case("paying", "first", wait=30)["current_phase"] == "done"
        assert system.stop("up") == 0
        assert "killed before it drained" in system.log()
        assert not any(map(alive, everything))


def test_a_process_whose_plain_agent_keeps_hanging_is_replaced(tmp_path):
    with up(tmp_path) as system:
        first = system.process("hanger")
        for name in "12":
            assert system.client.submit_case("hanging", name, {}, wait=30)["status"] == "parked"
        eventually(lambda: system.process("hanger") != first)
        assert "threads_hung" in system.log()
