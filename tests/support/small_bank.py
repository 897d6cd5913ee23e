"""A bank with books of its own, a tool that pays through it, and ways to stop its worker."""

import asyncio
from contextlib import suppress

from phaseboard import tool
from tests.support.board_faults import claim, expire_leases
from tests.support.small_app import Sum


class Bank:
    """`before` and `after` list what each next try does around its payment: raise, or await."""

    def __init__(self, *, lookup=False, **options):
        self.paid, self.tries, self.before, self.after = [], 0, [], []
        self.stalled, self.go_on = asyncio.Event(), asyncio.Event()

        @tool(**options)
        async def pay(args: Sum, call) -> Sum:
            self.tries += 1
            await self._do(self.before)
            if not (options.get("idempotent") and call.key in dict(self.paid)):
                self.paid.append((call.key, args.amount))
            await self._do(self.after)
            return args

        self.pay = pay
        if lookup:
            pay.lookup(lambda args, call: args if call.key in dict(self.paid) else None)

    @property
    def amounts(self):
        return [amount for _, amount in self.paid]

    async def stall(self):
        self.stalled.set()
        await self.go_on.wait()

    async def _do(self, steps):
        if step := steps and steps.pop(0):
            if isinstance(step, BaseException):
                raise step
            await step()


def freeze(board, bank, agent="worker"):
    """Play a turn up to `bank.stall`. Returns its task, and lets its lease expire."""
    [turn] = claim(board, agent)

    async def start():
        task = asyncio.create_task(turn.play(turn.assignment.act))
        await asyncio.wait_for(bank.stalled.wait(), 20)
        bank.stalled.clear()
        return [task]

    [task] = board.wait(start())
    expire_leases(board)
    return task


def thaw(board, bank, task):
    """Returns the verdict of its commit."""

    async def go_on():
        bank.go_on.set()
        return await task

    return board.wait(go_on())


def kill(board, bank, agent="worker"):
    task = freeze(board, bank, agent)

    async def stop():
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task

    board.wait(stop())
