"""What can go wrong under a TestBoard, and the controller's part in putting it right."""

import asyncio
from contextlib import contextmanager, suppress
from datetime import timedelta

import redis

from phaseboard.agents.turn import Turn
from phaseboard.blackboard import opening
from phaseboard.blackboard.archive import BoardLost
from phaseboard.blackboard.controller import Controller
from phaseboard.contracts.errors import Outage
from phaseboard.phases.case import Case
from phaseboard.testing.board import LEASE


def raw(board):
    return redis.from_url(board.config.redis_url)


def partition_of(board, case):
    blackboard = board.engine.board
    return blackboard.partitions[blackboard.register.partition_for(f"{case.workflow}/{case.id}")]


def pass_time(board, by):
    """Unlike `advance`, this lets no agent work."""
    board.wait(board._move_clock(by))
    for partition in board.engine.board.partitions:
        board.wait(partition.fire_timers())


def expire_leases(board):
    pass_time(board, LEASE + timedelta(seconds=1))


def claim(board, agent):
    """Lease all that is ready for the agent, as a worker that then stalls."""
    engine = board.engine
    assignments = {
        queue: assignment
        for queue, assignment in engine.app.assignments.items()
        if assignment.agent == agent
    }

    async def turns():
        found = []
        for partition in engine.board.partitions:
            for suspects in (False, True):
                taken = await partition.claim(agent, list(assignments), 256, suspects=suspects)
                for key, stored in taken.cases:
                    assignment = assignments[stored.table, stored.phase]
                    case = Case(assignment.workflow, key, stored, partition.link.now_ms())
                    found.append(
                        Turn(
                            partition, engine.toolbox, assignment, taken.lease, case, taken.controls
                        )
                    )
        return found

    return board.wait(turns())


def play(board, turn):
    """Let a stalled worker go on. Returns the commit script's verdict."""
    return board.wait(turn.play(turn.assignment.act))


def copy_redis(board):
    """What a replica holds now."""
    with raw(board) as link:
        return {key: link.dump(key) for key in link.scan_iter() if b":receipt:" not in key}


def lose_redis(board, copy=None):
    """Lose all of Redis's data, or all since `copy`."""
    with raw(board) as link, link.pipeline() as together:
        together.flushall()
        for key, value in (copy or {}).items():
            together.restore(key, 0, value)
        together.execute()


def upkeep(board, now=None):
    """One of each of the controller's rounds, late enough for it to deliver what was left."""
    blackboard, now = board.engine.board, now or board.now

    async def archive():
        for partition, each in zip(blackboard.partitions, blackboard.archives, strict=True):
            try:
                await each.catch_up()
            except BoardLost as lost:
                await opening.reopen(blackboard, partition, lost.position)

    board.wait(archive())
    # The test kit's clock is kept in Redis, so it is set again for each partition.
    with raw(board) as link:
        seconds, _ = link.time()
        for partition in blackboard.partitions:
            ahead_ms = int((now.timestamp() - seconds + 2) * 1000)
            link.hset(partition.link.meta_key, "clock_offset_ms", ahead_ms)
    board.wait(blackboard.census())
    board.wait(Controller(blackboard).sweep())


@contextmanager
def scripts(board, through):
    """Pass each script through `await through(run, script, args)`."""
    links = [partition.link for partition in board.engine.board.partitions]
    for link in links:

        async def run(script, args, real=link.run, **more):
            return await through(lambda: real(script, args, **more), script, args)

        link.run = run
    try:
        yield
    finally:
        for link in links:
            del link.run


def unheard(board, *names):
    """Redis does not get these scripts."""

    async def drop(run, script, _):
        if script in names:
            raise Outage("redis_down", "Redis is away.")
        return await run()

    return scripts(board, drop)


@contextmanager
def running(board, *services):
    """Run each `service(stop)` on the board's loop meanwhile."""
    stop = asyncio.Event()
    started = [asyncio.run_coroutine_threadsafe(each(stop), board.loop) for each in services]
    try:
        yield
    finally:
        board.loop.call_soon_threadsafe(stop.set)
        for each in started:
            with suppress(Outage):
                each.result(60)
