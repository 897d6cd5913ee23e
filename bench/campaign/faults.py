"""Each kind of fault. It strikes, lasts a while, and leaves the system able to recover."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from glob import glob
from pathlib import Path

import psutil

from bench.campaign import stalling
from bench.campaign.payout_app import SLOW_AGENT
from tests.support.payouts.design import AGENT
from tests.support.servers import HOST, eventually_async
from tests.support.system import ORDER_AGENTS

FAKETIME = next(iter(glob("/usr/lib/*/faketime/libfaketimeMT.so.1")), None)
SKEWS = ("+120", "-120", "+2d", "-2d")
STORES = ("redis", "sql")


@dataclass
class Fault:
    """No two faults at once have a target in common. `strike` returns False if it missed."""

    targets: tuple[str, ...]
    strike: Callable[[], Awaitable[bool | None]]


class Faults:
    def __init__(self, rig, load):
        self._rig, self._load = rig, load
        self._loop = asyncio.get_running_loop()
        self._stalls = 0
        self._skewed = None

    def kinds(self):
        """What plans each kind that this rig allows, given a source of chance."""
        rig, cluster = self._rig, self._rig.redis.cluster
        kinds = {
            f"{how.__name__[1:]}_{role}": partial(self._on_process, how, names)
            for how in (self._kill, self._freeze)
            for role, names in (
                ("agent", ORDER_AGENTS),
                ("cashier", [AGENT, AGENT, AGENT, SLOW_AGENT]),
                ("controller", ["controller"]),
                ("api", ["api"]),
                ("jobs", ["jobs"]),
            )
        }
        kinds |= {f"drop_{name}_replies": partial(self._drop, name) for name in rig.proxies}
        kinds["stall_worker"] = self._stall_worker
        others = {
            self._restart_redis: ("redis",) * (not cluster),
            self._lose_redis_tail: ("redis",) * (not cluster),
            self._fail_over: ("redis",) * cluster,
            self._lose_redis: ("redis",),
            self._fill_redis: ("redis",),
            self._restart_postgres: ("sql",) * bool(rig.postgres),
            self._fill_disk: STORES * (rig.volume.mounted and not cluster),
        }
        for harm, targets in others.items():
            if targets:
                kinds[harm.__name__[1:]] = partial(_in_thread, harm, targets)
        if FAKETIME:
            kinds["skew_clock"] = lambda pick: Fault(("clock",), partial(self._skew_clock, pick))
        return kinds

    def _on_process(self, how, names, pick):
        host, name = pick.choice(self._rig.hosts), pick.choice(names)
        return _in_thread(partial(how, host, name), (f"{host.folder.name} {name}",), pick)

    def _kill(self, host, name, _):
        process = host.process(name).pid
        host.kill(name)
        if name in (AGENT, SLOW_AGENT):
            self._loop.call_soon_threadsafe(self._rig.bank.silence, str(process))
        host.process(name)  # `up` starts it again

    def _freeze(self, host, name, pick):
        process = host.process(name)
        process.suspend()
        workers = process.children()  # only "jobs" has any
        _each(workers, psutil.Process.suspend)
        time.sleep(self._rig.engine.board.config.lease_seconds * pick.uniform(0.3, 1.4))
        _each([*workers, process], psutil.Process.resume)

    def _drop(self, name, pick):
        replies = pick.randint(1, 12 if name == "redis" else 4)
        return Fault((f"{name} proxy",), partial(self._rig.proxies[name].drop, replies))

    def _stall_worker(self, _):
        phase = stalling.PHASES[self._stalls % len(stalling.PHASES)]
        self._stalls += 1
        return Fault(("stall",), partial(stalling.stall, self._rig.engine, self._load, phase))

    def _restart_redis(self, pick):
        [node] = self._rig.redis.nodes
        node.kill()
        time.sleep(pick.uniform(0, 0.5))
        node.start()

    def _lose_redis_tail(self, pick):
        [node] = self._rig.redis.nodes
        node.kill()
        self._rig.bank.redis_losses.append(time.time())
        node.cut_log(int(10 ** pick.uniform(3, 6.7)))
        node.start()

    def _fail_over(self, pick):
        redis = self._rig.redis
        redis.fail_over(pick.choice(redis.primaries()), partial(time.sleep, pick.uniform(0, 0.5)))
        self._rig.bank.redis_losses.append(time.time())

    def _lose_redis(self, pick):
        pick.choice(self._rig.redis.primaries()).ask("FLUSHALL")
        self._rig.bank.redis_losses.append(time.time())

    def _fill_redis(self, pick):
        node = pick.choice(self._rig.redis.primaries())
        # So far over its limit that finishing cases will not bring it back under.
        used = node.ask("INFO", "memory")["used_memory"]
        node.ask("CONFIG", "SET", "maxmemory", used // 2)
        time.sleep(pick.uniform(0.3, 1.2))
        node.ask("CONFIG", "SET", "maxmemory", 0)

    def _restart_postgres(self, _):
        self._rig.postgres.kill()
        self._rig.postgres.start()

    def _fill_disk(self, pick):
        rig = self._rig
        with rig.volume.full():
            time.sleep(pick.uniform(0.3, 1))
        time.sleep(0.1)
        # Either server may end when it cannot write its log.
        for node in rig.redis.nodes:
            if not node.pid:
                node.start()
        if rig.postgres:
            rig.postgres.kill()
            rig.postgres.start()

    async def _skew_clock(self, pick):
        """A further process with a wrong clock works alongside, until the next one replaces it."""
        rig, host = self._rig, self._rig.hosts[0]
        if self._skewed:
            await asyncio.to_thread(host.kill, self._skewed)
        del rig.urls[2:]
        role = pick.choice([*ORDER_AGENTS, "controller", "api"])
        self._skewed = f"{role}#skewed"
        clock = wrong_clock(pick.choice(SKEWS))
        port = ("--port", rig.spare_port) if role == "api" else ()
        started = host.start(self._skewed, *port, env=clock, data=host.folder / "skewed")

        def connected():
            if started.poll() is not None:
                raise RuntimeError(f"The {role} with a wrong clock ended.")
            return host.process(self._skewed).net_connections()

        await eventually_async(connected, timeout=120, interval=0.3)
        for name in ("faketime_shm", "sem.faketime_sem"):  # which a kill would leave behind
            Path(f"/dev/shm/{name}_{started.pid}").unlink(missing_ok=True)
        if role == "api":
            rig.urls.append(f"http://{HOST}:{rig.spare_port}")


def wrong_clock(skew):
    """The environment of a process whose clock is off by, say, "+120" seconds."""
    # With its "fix", every timed wait for a lock spins.
    monotonic = {"FAKETIME_DONT_FAKE_MONOTONIC": "1", "FAKETIME_FORCE_MONOTONIC_FIX": "0"}
    return {"LD_PRELOAD": FAKETIME, "FAKETIME": skew} | monotonic


def _each(processes, act):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            act(process)


def _in_thread(harm, targets, pick: random.Random):
    return Fault(targets, partial(asyncio.to_thread, harm, pick))
