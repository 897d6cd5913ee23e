"""Tools of every flag over the bank. Each is written once, and runs as plain or async code."""

import asyncio
import time
from datetime import timedelta

import msgspec
import sqlalchemy as sa
from pydantic import BaseModel

from phaseboard import Call, Database, Limit, Outage, Refused, Violation, Wait, batch_tool, tool
from tests.support.payouts.bank import Payment, Request
from tests.support.payouts.design import ALLOWANCE, LIMIT, Receipt, Transfer

PER_PAYER = Limit("payer", at_most=LIMIT, per=lambda case: case.input.payer)
# A local tool's own books, in phaseboard's database.
transfers = sa.Table(
    "payout_transfers",
    sa.MetaData(),
    sa.Column("key", sa.Text, primary_key=True),
    sa.Column("payment", sa.Text),
)


class Wire:
    """A process's way to the bank, and its source of chance. It blocks if it has no loop."""

    process: str

    async def ask(self, method, *args):
        raise NotImplementedError

    def chance(self, case_id):
        raise NotImplementedError


class Nothing(BaseModel):
    pass


@tool(read_only=True)
async def clock(_: Nothing) -> float:
    return time.time()


def on_loop():
    return asyncio._get_running_loop() is not None


async def sleep(seconds):
    if on_loop():
        await asyncio.sleep(seconds)
    else:
        time.sleep(seconds)


def play(work):
    """Run a coroutine of this package on a thread, where it blocks in place of waiting."""
    try:
        work.send(None)
    except StopIteration as stop:
        return stop.value
    raise AssertionError("it waited on a thread")


def make_tool(spec, design):
    def either(function, gives):
        async def awaited(args, call):
            return await function(spec, design, call)

        def plain(args, call):
            return play(function(spec, design, call))

        made = plain if spec.plain else awaited
        made.__name__ = function.__name__
        made.__annotations__ = {"args": Transfer, "call": Call[Transfer], "return": gives}
        return made

    async def batch(calls: list[Call[Transfer]]) -> list[Receipt | BaseException]:
        async def one(call):
            try:
                return await send(spec, design, call)
            except (Exception, Wait) as error:
                return error

        return (
            await asyncio.gather(*map(one, calls)) if on_loop() else [await one(c) for c in calls]
        )

    def plain_batch(calls: list[Call[Transfer]]) -> list[Receipt | BaseException]:
        return play(batch(calls))

    options = {
        "name": spec.name,
        "key": design.key,
        "timeout": timedelta(seconds=design.timeout),
        "approval_expires": timedelta(seconds=design.approval_expires),
        "idempotent": spec.kind != "no_flag",
        "local": spec.kind == "local",
        "needs_undo": spec.needs_undo,
    } | ({"per_second": 4, "at_once": 2} if spec.paced else {})
    if spec.kind == "batch":
        made = batch_tool(**options)(plain_batch if spec.plain else batch)
    else:
        made = tool(either(write if spec.kind == "local" else send, Receipt), **options)
    if spec.lookup:
        made.lookup(either(read if spec.kind == "local" else look_up, Receipt | None))
    if spec.gated:
        made.state_gate(either(payee_is_open, bool))
        made.authority_gate(either(within_allowance, bool))
    if spec.limited:
        made.spends(PER_PAYER)(lambda args: args.cents)
    return made


async def send(spec, design, call):
    wire, request, idempotent = call.use(Wire), _request(spec, call), spec.kind != "no_flag"
    flags = (spec.gated, spec.kind == "batch", idempotent)
    answer = await wire.ask("pay", request, _order(call).weathers, *flags)
    if answer.weather == "stalls":
        await sleep(design.timeout * 1.3)
        answer = await wire.ask("book", request, "fair", idempotent)
    await _suffer(answer.weather, design, answer.seconds)
    return Receipt(id=answer.receipt, cents=answer.cents)


async def look_up(spec, design, call):
    answer = await call.use(Wire).ask("look_up", _request(spec, call), _order(call).blind)
    await _suffer(answer.weather, design, answer.seconds)
    return Receipt(id=answer.receipt, cents=answer.cents) if answer.receipt else None


async def write(spec, design, call):
    request, database = _request(spec, call), call.use(Database)
    weather = await call.use(Wire).ask("admit", request, _order(call).weathers, spec.gated, False)
    if weather == "stalls":
        await sleep(design.timeout * 1.3)
    if weather in ("down", "dropped"):
        await _suffer(weather, design)
    work = (_insert, request, weather == "refused")
    receipt = await database.write(*work) if on_loop() else database.transact(*work)
    if weather in ("lost_reply", "garbled", "late_reply"):
        await _suffer(weather, design)
    return receipt


async def read(spec, design, call):
    database = call.use(Database)
    if on_loop():
        return await database.read(find_transfer, call.key)
    with database.connect() as conn:
        return find_transfer(conn, call.key)


async def payee_is_open(spec, design, call):
    return await call.use(Wire).ask("is_open", _request(spec, call), _order(call).closes_after)


async def within_allowance(spec, design, call):
    return await call.use(Wire).ask("total", _request(spec, call)) + call.args.cents <= ALLOWANCE


def find_transfer(conn, key):
    if text := conn.scalar(sa.select(transfers.c.payment).filter_by(key=key)):
        paid = msgspec.json.decode(text, type=Payment)
        return Receipt(id=paid.receipt, cents=paid.request.cents)
    return None


def _insert(conn, request, refused):
    if receipt := find_transfer(conn, request.key):
        return receipt
    if refused:
        raise Refused("no_funds", "The account is empty.")
    paid = Payment(request.key, request, time.time(), time.time(), late=False)
    conn.execute(
        transfers.insert(), {"key": request.key, "payment": msgspec.json.encode(paid).decode()}
    )
    return Receipt(id=paid.receipt, cents=request.cents)


async def _suffer(weather, design, seconds=0):
    if weather == "pending":
        raise Wait("bank", seconds)
    if seconds or weather == "late_reply":
        await sleep(seconds or design.timeout * 1.3)
    if weather == "down":
        raise Outage("bank_down", "The bank cannot be reached.", sent=False)
    if weather == "dropped":
        raise Outage("bank_silent", "The bank does not answer.")
    if weather == "lost_reply":
        raise ConnectionResetError("The bank hung up.")
    if weather == "refused":
        raise Refused("no_funds", "The account is empty.")
    if weather == "garbled":
        raise Violation("garbled", "The reply is wrong.", contract="bank", rule="reply", subject="")


def _order(call):
    return call.case.input.orders[call.args.slot]


def _request(spec, call):
    case, args = call.case, call.args
    where = (call.key, case.id, case.run, case.current_phase, args.lap, spec.name, args.slot)
    what = (args.cents, args.account.get_secret_value())
    return Request(*where, *what, call.use(Wire).process, case.now_ms / 1000, time.time())
