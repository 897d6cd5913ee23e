"""Processes on a simulated clock, of which one piece of code runs at a time.

Redis, SQL and the engine are real. Time, chance and the order in which tasks and threads run are
not, so one seed gives one run, and a process can be killed or frozen at an exact point.
"""

import asyncio
import concurrent.futures
import hashlib
import random
import secrets
import sys
import threading
import time
import traceback
from contextlib import ExitStack
from contextvars import copy_context
from functools import cache
from types import SimpleNamespace
from unittest.mock import patch

import redis
from hiredis import pack_command

from phaseboard import Outage
from phaseboard.blackboard import link
from phaseboard.blackboard.node import Node
from phaseboard.storage.database import Database
from phaseboard.tools import threads

EPOCH = 1_900_000_000
CLOCK_KEY = "simulated-clock"
# In real seconds. A thread that takes longer has blocked on something that is not simulated.
STUCK_SECONDS = 60

_script, _result, _transact = link._script, concurrent.futures.Future.result, Database.transact


class Ended(BaseException):
    """Unwinds what a process was doing when the simulation ended."""


class Process(asyncio.BaseEventLoop):
    """An event loop that runs only when it is given a step, with the threads that it starts."""

    def __init__(self, simulation, name):
        super().__init__()
        self.simulation, self.name = simulation, name
        self.frozen_until = 0
        self.threads = []
        # The kinds of point, such as "after_sql", at which it is next to meet an outage.
        self.cut_at = set()
        # The kinds of point at which one request is held up, each with for how many seconds.
        self.held_at = {}
        self._selector = SimpleNamespace(select=lambda _: ())

    def time(self):
        return self.simulation.now

    def run_in_executor(self, _, function, *args):
        future = self.create_future()
        self.call_soon(Strand(self, future, function, args).resume)
        return future

    def due(self):
        """When it next has something to do."""
        soonest = self._scheduled[0].when() if self._scheduled else float("inf")
        return max(self.frozen_until, self.time() if self._ready else soonest)

    def step(self):
        self.simulation.current = self
        self.stop()
        self.run_forever()

    def _process_events(self, _):
        pass

    def _write_to_self(self):
        pass


class Strand(threading.Thread):
    """A thread that runs only while its process's loop waits for it."""

    def __init__(self, process, future, function, args):
        super().__init__(daemon=True)
        self.process, self._work = process, (future, function, args)
        self._go, self._back = threading.Lock(), threading.Lock()
        self._go.acquire()
        self._back.acquire()
        process.threads.append(self)

    def run(self):
        future, function, args = self._work
        try:
            outcome = future.set_result, function(*args)
        except BaseException as error:
            outcome = future.set_exception, error
        self.process.call_soon(lambda: future.done() or outcome[0](outcome[1]))
        self.process.threads.remove(self)
        self._back.release()

    def resume(self):
        if self not in self.process.threads:
            return
        self._go.release() if self.ident else self.start()
        if not self._back.acquire(timeout=STUCK_SECONDS):
            stack = "".join(traceback.format_stack(sys._current_frames()[self.ident]))
            raise SystemExit(f"A thread has blocked outside the simulation:\n{stack}")

    def pause(self):
        """Until someone calls `resume`."""
        if not self.process.simulation.ended:
            self._back.release()
            self._go.acquire()
        if self.process.simulation.ended:
            raise Ended


class Lock:
    """A `threading.Lock` that one Strand may wait for."""

    def __init__(self):
        self._held, self._waiter = False, None

    def acquire(self):
        if self._held:
            self._waiter = threading.current_thread()
            self._waiter.pause()
        self._held = True

    def release(self):
        self._held, waiter, self._waiter = False, self._waiter, None
        if waiter:
            waiter.process.call_soon(waiter.resume)


class Pool:
    """Stands in for the threads of plain agents and tools."""

    def run(self, function, *args):
        return asyncio.get_running_loop().run_in_executor(None, copy_context().run, function, *args)

    def wait(self, loop, start):
        (bell := Lock()).acquire()
        loop.call_soon(start, bell.release)
        bell.acquire()


class Simulation:
    def __init__(self, seed, redis_url):
        self.now, self.ended = 1000.0, False
        self.processes, self.current, self._dead = [], None, []
        # Hears the process, name and case of each point that is passed.
        self.watcher = lambda *_: None
        self.redis = redis.from_url(redis_url, single_connection_client=True, protocol=2)
        self._link = redis.ConnectionPool.from_url(
            url=redis_url, decode_responses=True, protocol=2
        ).make_connection()
        self._pick = random.Random(seed)
        self._in_transaction = None
        self._blocked = []

    def __enter__(self):
        pick = self._pick
        stand_ins = [
            (time, "monotonic", _for_our_threads(lambda: self.now, time.monotonic)),
            (time, "time", _for_our_threads(lambda: EPOCH + self.now, time.time)),
            (time, "sleep", _for_our_threads(self.block, time.sleep)),
            (secrets, "token_hex", lambda size: pick.randbytes(size).hex()),
            (secrets, "randbelow", pick.randrange),
            (threads, "POOL", Pool()),
            (concurrent.futures.Future, "result", _wait_for_result),
            (link, "_script", _on_our_clock),
            (Node, "exchange", lambda _, commands: self._exchange(commands)),
            (Database, "transact", lambda *args, **more: self._transact(*args, **more)),
        ]
        self._patches = ExitStack()
        for stand_in in stand_ins:
            self._patches.enter_context(patch.object(*stand_in))
        return self

    def __exit__(self, *_):
        self.ended = True
        with self._patches, self.redis:
            for process in (*self.processes, *self._dead):
                process.set_exception_handler(lambda *_: None)
                for _ in range(100):
                    if not (process.threads or asyncio.all_tasks(process)):
                        break
                    for task in asyncio.all_tasks(process):
                        task.cancel()
                    for thread in process.threads:
                        process.call_soon(thread.resume)
                    for _ in range(5):  # so that the tasks which this starts get under way
                        process.step()
                process.close()
            self._link.disconnect()

    def start(self, name):
        self.processes.append(process := Process(self, name))
        return process

    def kill(self, process):
        self.processes.remove(process)
        self._dead.append(process)

    def run(self, seconds, until=lambda: False):
        """Let the processes work for that long, or until the condition holds."""
        end = self.now + seconds
        while not (until() and not self._in_transaction):
            process = self._in_transaction or min(self.processes, key=Process.due)
            if process.due() > end and not self._in_transaction:
                self.now = max(self.now, end)
                return False
            self.now = max(self.now, process.due())
            process.step()
        return True

    def block(self, seconds):
        """`time.sleep`, for a thread."""
        thread = threading.current_thread()
        thread.process.call_later(seconds, thread.resume)
        thread.pause()

    async def point(self, name, case=None):
        """A moment just before or after a request, which takes a few milliseconds."""
        if asyncio._get_running_loop() is None:
            self._block_at(name, case)
        elif not self._in_transaction:
            await asyncio.sleep(self._passing(name, case))
            if name in self.current.held_at:
                await asyncio.sleep(self.current.held_at.pop(name))

    def _block_at(self, name, case=None):
        self.block(self._passing(name, case))
        if name in self.current.held_at:
            self.block(self.current.held_at.pop(name))

    def _passing(self, name, case=None):
        if self.ended:
            raise Ended
        self.watcher(self.current, name, case)
        return self._pick.randint(1, 3) / 1000

    def _fail_if_cut(self, name, error):
        if name in self.current.cut_at:
            self.current.cut_at.remove(name)
            raise error

    def _transact(self, database, work, *args, **more):
        outage = Outage("database_down", "The connection was cut.")
        self._block_at("before_sql")
        self._fail_if_cut("before_sql", outage)
        # Others would block on its real lock, so it runs alone.
        while self._in_transaction:
            self.block(0.001)
        self._in_transaction = self.current
        try:
            result = _transact(database, work, *args, **more)
        finally:
            self._in_transaction = None
        self._block_at("after_sql")
        self._fail_if_cut("after_sql", outage)
        return result

    async def _exchange(self, commands):
        *first, command = commands
        if first and "BLOCK" in first[0]:
            await self._wait_for_streams(first[0])
        name = _NAMES.get(command[1], "redis")
        await self.point(f"before_{name}")
        self._fail_if_cut(f"before_{name}", redis.ConnectionError("cut"))
        answer = self._send(command)
        if name in ("create", "commit", "signal") or (name == "timers" and answer[-1]):
            self._ring()
        idle = name == "claim" and answer[-1] == "[]"
        await self.point("idle" if idle else f"after_{name}")
        self._fail_if_cut(f"after_{name}", redis.ConnectionError("cut"))
        return answer

    async def _wait_for_streams(self, command):
        at = command.index("BLOCK")
        read, end = (*command[:at], *command[at + 2 :]), self.now + command[at + 1] / 1000
        while not self._send(read):
            self._blocked.append(bell := self.current.create_future())
            if not (await asyncio.wait([bell], timeout=end - self.now))[0]:
                return

    def _ring(self):
        while self._blocked:
            self._blocked.pop(0).set_result(None)

    def _send(self, command):
        seconds, micro = divmod(round((EPOCH + self.now) * 1e6), 10**6)
        clock = ("HSET", CLOCK_KEY, "seconds", seconds, "micro", micro)
        self._link.send_packed_command([pack_command(clock) + pack_command(command)])
        self._link.read_response()
        try:
            return self._link.read_response()
        except redis.exceptions.NoScriptError:  # or the first run on a server would take longer
            return self._send(("EVAL", _on_our_clock(_NAMES[command[1]])[0], *command[2:]))


# Each script's name, by its digest.
_NAMES = {}


@cache
def _on_our_clock(name):
    ours = f'call("HMGET", "{CLOCK_KEY}", "seconds", "micro")'
    source = _script(name)[0].replace('call("TIME")', ours)
    digest = hashlib.sha1(source.encode()).hexdigest()
    _NAMES[digest] = name
    return source, digest


def _for_our_threads(simulated, real):
    """Threads that other tests have left running keep the real clock."""
    owner = threading.current_thread()

    def either(*args):
        thread = threading.current_thread()
        return (simulated if thread is owner or isinstance(thread, Strand) else real)(*args)

    return either


def _wait_for_result(future, timeout=None):
    thread = threading.current_thread()
    if isinstance(thread, Strand) and not future.done():
        future.add_done_callback(lambda _: thread.process.call_soon(thread.resume))
        thread.pause()
    return _result(future, timeout)
