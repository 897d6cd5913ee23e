"""Runs phaseboard as real processes, for tests and benchmarks.

    with System(folder, shipping="auto").up() as system:      # `phaseboard up`
        system.client.submit_order(order)
        system.kill("inventory")                              # `up` restarts it
        system.run("list").stdout

    with System(folder, redis_url=..., database_url=...).start_all() as system:
        system.start("inventory#2")                           # a second inventory agent
        system.freeze("inventory"); system.thaw("inventory"); system.restart("controller")

Keyword arguments are settings: `lease_seconds=2` is PHASEBOARD_LEASE_SECONDS=2.
"""

import fcntl
import os
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from phaseboard.cli.folder import DataFolder
from phaseboard.client import Client
from tests.support.servers import eventually

COMMAND = os.environ.get("COMMAND_UNDER_TEST", Path(sys.executable).with_name("phaseboard"))
ORDER_AGENTS = ("validation", "inventory", "payment", "fulfillment")
NOT_AGENTS = ("api", "controller", "jobs")


def alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


class System:
    """Commands run in `folder` (or `cwd`), with the data folder and the log inside it."""

    def __init__(self, folder, *, cwd=None, env=None, **settings):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.data = self.folder / "data"
        self.cwd = cwd or self.folder
        self.settings = settings
        self.url = self.token = self.client = None
        self.started = {}
        self._env = env or {}
        self._arguments = {}
        self._port = 0  # Any at first, and the same one after a restart.
        self._seen = set()

    def __enter__(self):
        return self

    def __exit__(self, kind, *_):
        self.close()
        if kind:
            print(self.log()[-8000:], file=sys.stderr)

    def up(self, *arguments):
        self.start("up", *arguments)
        return self.wait_until_healthy()

    def start_all(self, agents=ORDER_AGENTS):
        """A process each, with nothing to restart them. Needs redis_url and database_url."""
        for name in ("api", "controller", *agents):
            self.start(name)
        return self.wait_until_healthy()

    def start(self, name, *arguments, env=None, **settings):
        """Start "up", "api", "controller", "jobs" or an agent. "NAME#2" is a further one."""
        role = name.partition("#")[0]
        words = [role] if role in ("up", *NOT_AGENTS) else ["agent", role]
        if role in ("up", "api"):
            words += ["--port", self._port if name == role else 0]
        self._arguments[name] = arguments, settings | {"env": env}
        with (self.folder / "log").open("ab") as log:
            self.started[name] = subprocess.Popen(
                [COMMAND, *map(str, (*words, *arguments))],
                cwd=self.cwd,
                env=self.environment(**self.settings | settings) | (env or {}),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        return self.started[name]

    def wait_until_healthy(self):
        name = "up" if "up" in self.started else "api"

        def healthy():
            if (status := self.started[name].poll()) is not None:
                raise RuntimeError(f"{name} ended with status {status}:\n{self.log()}")
            if not self.client and (notice := DataFolder(self.data).notice(name)):
                self.url, self.token = notice["url"], notice["token"]
                self._port = self.url.rpartition(":")[2]
                self.client = Client(self.url, self.token)
            return self.client and self.client.healthy()

        try:
            eventually(healthy, timeout=60)
        except BaseException:
            self.__exit__(True)
            raise
        return self

    def run(self, *arguments, timeout=120, **settings):
        """Run a command as a user would: it finds the server through the data folder."""
        return subprocess.run(
            [COMMAND, *map(str, arguments)],
            cwd=self.cwd,
            env=self.environment(**settings),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            timeout=timeout,
        )

    def environment(self, **settings):
        outer = {k: v for k, v in os.environ.items() if not k.startswith("PHASEBOARD_")}
        given = {"data": self.data} | settings
        ours = {f"PHASEBOARD_{k.upper()}": str(v) for k, v in given.items() if v is not None}
        return outer | self._env | ours

    def log(self):
        return (self.folder / "log").read_text(encoding="utf-8", errors="replace")

    def processes(self):
        """The living psutil processes by name: those started here, `up`'s children and "redis"."""
        started = self.started.copy()  # the campaign starts processes from other threads
        found = {n: psutil.Process(p.pid) for n, p in started.items() if p.poll() is None}
        for child in found["up"].children() if "up" in found else ():
            with suppress(psutil.NoSuchProcess):
                words = " ".join(child.cmdline()).split()
                if words[:1] == ["phaseboard"]:
                    found[words[-1]] = child
                elif words and words[0].endswith(("redis-server", "valkey-server")):
                    found["redis"] = child
        self._seen.update(found.values())
        return found

    def process(self, name):
        """The process of that name, waiting for it if `up` is about to restart it."""
        return eventually(lambda: self.processes().get(name))

    def kill(self, name, how=signal.SIGKILL):
        """Signal it and wait for its end. Returns its status, if it was started here."""
        process = self.process(name)
        process.send_signal(how)
        if name in self.started:
            return self.started[name].wait(60)
        eventually(lambda: not alive(process))
        return None

    def stop(self, name):
        return self.kill(name, signal.SIGTERM)

    def freeze(self, name):
        """Never inside a write to the data folder's SQLite, which would stop every other writer."""
        process = self.process(name)
        with ExitStack() as held:
            for turn in self.data.glob("*-turn"):
                fcntl.flock(held.enter_context(turn.open("rb")), fcntl.LOCK_EX)
            process.suspend()
            eventually(lambda: process.status() == psutil.STATUS_STOPPED)

    def thaw(self, name):
        self.process(name).resume()

    def restart(self, name):
        """Kill it if it runs, then start it as before."""
        if name in self.processes():
            self.kill(name)
        if name in self.started:
            arguments, settings = self._arguments[name]
            self.start(name, *arguments, **settings)
        else:
            self.process(name)

    def close(self):
        """Kill all that is left, without draining."""
        if self.client:
            self.client.close()
        self.processes()
        for started in self.started.values():
            if started.poll() is None:
                os.killpg(started.pid, signal.SIGKILL)
                started.wait()
        for process in self._seen:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        eventually(lambda: not any(map(alive, self._seen)))
