"""Forks the server processes, restarts any that dies, and stops them all."""

import gc
import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from multiprocessing.process import BaseProcess
from typing import Protocol, Self

import structlog
from setproctitle import setproctitle

from phaseboard.cli.output import warn
from phaseboard.contracts.errors import Error, Misconfigured
from phaseboard.storage.redis_server import RedisServer

# Beyond what its calls may take. Then a process is killed, and its cases wait for their leases.
DRAIN_SECONDS = 20
QUIET_SECONDS = 2  # A stop that takes longer says what it waits for.
ECHO_SECONDS = 1  # Wrappers such as `timeout` send SIGTERM twice within this time.
ORPHAN_DRAIN_SECONDS = 5  # Shorter, because the next `up` waits for it.
STEADY_SECONDS = 5  # A process that lived this long is restarted at once.
MAX_BACKOFF_SECONDS = 5
STOP_SIGNALS = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP}

log = structlog.get_logger()
_forking = multiprocessing.get_context("fork")


class Closeable(Protocol):
    def close(self) -> None: ...


@dataclass
class Child:
    name: str
    main: Callable[[], None]
    keeps: Sequence[Closeable] = ()  # Those of the supervisor's `private` files that it needs.
    # For one that makes calls, so that all which those may need still runs while they end.
    stops_first: bool = False
    process: BaseProcess | None = None


@dataclass
class StopRequests:
    """The signals that asked a process to stop. A second one asks it to `hurry`."""

    first_at: float | None = None
    hurry: bool = False

    def __bool__(self) -> bool:
        return self.first_at is not None

    def add(self, number: int, _frame: object = None) -> None:
        """A signal handler."""
        if self.first_at is None:
            self.first_at = time.monotonic()
        elif number == signal.SIGINT:
            self.hurry = True
        elif number == signal.SIGTERM:
            self.hurry |= time.monotonic() - self.first_at > ECHO_SECONDS


@dataclass
class Backoff:
    """When a dead process may start again: later each time that it dies young."""

    started: float = field(default_factory=time.monotonic)
    restarts: int = 0
    pause: float = 0
    due: float | None = None

    def ready(self, name: str, status: int | None) -> bool:
        now = time.monotonic()
        if self.due is None:
            young = now - self.started < STEADY_SECONDS
            self.pause = min(max(self.pause * 2, 0.1), MAX_BACKOFF_SECONDS) if young else 0
            self.due = now + self.pause
            log.warning("process died", name=name, status=status, restart_seconds=self.pause)
        if now < self.due:
            return False
        self.started, self.due = now, None
        self.restarts += 1
        return True


class Supervisor:
    """Children are forked, so they share the memory of all that was imported before.

    This process starts no thread and keeps no connection, which is what makes forking safe.
    """

    def __init__(
        self,
        children: Sequence[Child],
        redis: RedisServer | None,
        private: Sequence[Closeable],
        call_seconds: float,
    ) -> None:
        """`call_seconds` is how long calls under way may hold up a stop."""
        self.stop_requests = StopRequests()
        self._call_seconds = call_seconds
        self._children = children
        self._redis = redis
        self._private = private
        self._backoffs = {name: Backoff() for name in ("redis", *(c.name for c in children))}
        # Only this process holds the writing end, so its death shows in every child.
        self._lifeline, self._lifeline_end = os.pipe()
        self._complaints, self._complain = _forking.Pipe(duplex=False)

    def __enter__(self) -> Self:
        for number in STOP_SIGNALS:
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
                signal.signal(number, self.stop_requests.add)
        gc.freeze()  # A collection would write to, and so copy, every shared page.
        gc.enable()
        for child in self._children:
            self._start(child)
        return self

    def __exit__(self, *_: object) -> None:
        """Drain every child. A second signal kills them."""
        for first in (True, False):
            children = [child for child in self._children if child.stops_first == first]
            self._drain(children, self._call_seconds + DRAIN_SECONDS)

    def watch(self, until: Callable[[], bool] = lambda: False) -> bool:
        """Keep everything running. True once `until` holds, False if asked to stop first."""
        while not self.stop_requests:
            self._revive()
            if until():
                return True
            self._complaints.poll(0.1)
        return False

    def _drain(self, children: Sequence[Child], seconds: float) -> None:
        processes = [child.process for child in children if child.process]
        for process in processes:
            if process.pid and process.is_alive():
                process.terminate()
                os.kill(process.pid, signal.SIGCONT)
        began = time.monotonic()

        def left_after(seconds: float) -> list[BaseProcess]:
            while alive := [process for process in processes if process.is_alive()]:
                if self.stop_requests.hurry or time.monotonic() > began + seconds:
                    break
                alive[0].join(0.05)
            return alive

        if (slow := left_after(QUIET_SECONDS)) and not self.stop_requests.hurry:
            warn(
                f"Waiting up to {seconds:.0f} s for work under way in: "
                f"{', '.join(process.name for process in slow)}. "
                "A second Ctrl-C or SIGTERM stops at once."
            )
        for process in left_after(seconds):
            log.warning("process killed before it drained", name=process.name)
            process.kill()
            process.join()

    def _revive(self) -> None:
        dead = [(c, c.process) for c in self._children if c.process and not c.process.is_alive()]
        while self._complaints.poll():
            name, code, message = self._complaints.recv()
            if not self._backoffs[name].restarts:
                raise Misconfigured(code, message)
            log.error("process cannot start", name=name, code=code, reason=message)
        if self._redis and not self._redis.pid and self._backoffs["redis"].ready("redis", None):
            try:
                self._redis.start()
            except (Error, OSError) as error:
                log.error("process cannot start", name="redis", reason=str(error))
        for child, process in dead:
            if not self.stop_requests and self._backoffs[child.name].ready(
                child.name, process.exitcode
            ):
                process.close()
                self._start(child)

    def _start(self, child: Child) -> None:
        # Until the child has dropped our handlers, they would swallow a signal meant for it.
        signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        try:
            child.process = _forking.Process(target=self._be, args=(child,), name=child.name)
            child.process.start()
        finally:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)

    def _be(self, child: Child) -> None:
        setproctitle(f"phaseboard {child.name}")
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C reaches us all, and is for `up`.
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        os.close(self._lifeline_end)
        for file in self._private:
            if file not in child.keeps:
                file.close()
        threading.Thread(target=self._follow_parent, daemon=True).start()
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
        try:
            child.main()
        except Misconfigured as error:
            self._complain.send((child.name, error.code, error.message))
            os._exit(2)
        except Exception:
            log.exception("process failed", name=child.name)
            os._exit(1)  # A plain exit would wait for a stuck thread, and so delay the restart.

    def _follow_parent(self) -> None:
        os.read(self._lifeline, 1)
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(ORPHAN_DRAIN_SECONDS)
        os._exit(1)
