"""Takes orders in, and shows them as the API and the pages do."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
import sqlalchemy as sa

from phaseboard.blackboard import queries
from phaseboard.blackboard import tables as board_tables
from phaseboard.blackboard.records import Submission
from phaseboard.contracts.errors import Invalid
from phaseboard.contracts.interrupts import Park
from phaseboard.engine.cases import progress_answer
from phaseboard.engine.engine import Engine
from phaseboard.phases.case import Case
from phaseboard.shop import tables
from phaseboard.shop.orders.model import Order
from phaseboard.shop.orders.money import format_minor
from phaseboard.shop.orders.workflow import ORDER, OrderBrief, order_brief
from phaseboard.shop.payment.ledger import payment_id
from phaseboard.storage import rows


class _Validated(msgspec.Struct):
    dispatch_date: str | None = None


def submission(engine: Engine, order: Order, actor: str) -> Submission:
    text = order.model_dump_json(exclude_defaults=True)
    return engine.submission(ORDER, order.id, order, actor, text)


async def views(engine: Engine, cases: Sequence[Case]) -> list[dict[str, Any]]:
    heads = [_head(case) for case in cases]
    # A card's money is counted over every run of its order.
    ids = [
        payment_id(case.id, run)
        for case, head in zip(cases, heads, strict=True)
        if head and head.payment.method == "card" and (case.run > 1 or case.amount)
        for run in range(1, case.run + 1)
    ]
    moved = defaultdict[str, Counter[str]](Counter)
    for row in await engine.database.read(rows.fetch, tables.payments.c.id, ids) if ids else ():
        moved[row["order_id"]].update(charged=row["charged_minor"], refunded=row["refunded_minor"])
    return [_view(case, head, moved[case.id]) for case, head in zip(cases, heads, strict=True)]


def oldest_first(
    conn: sa.Connection,
    groups: Iterable[tuple[str, Any]],
    cursor: str | None,
    limit: int,
    reason: str | None = None,
) -> tuple[list[str], str | None]:
    """A page of the ids of orders in these (phase, status) groups, and the next one's cursor."""
    cases = board_tables.cases.c
    query = sa.select(cases.accepted_us, cases.key).order_by(cases.accepted_us, cases.key)
    if cursor:
        if not (last := re.fullmatch(r"([0-9]{1,18}):(.+)", cursor)):
            raise Invalid("bad_cursor", "The cursor is not one that an earlier page gave.")
        at_us = int(last[1])
        query = query.where(cases.accepted_us >= at_us)
        query = query.where((cases.accepted_us > at_us) | (cases.key > last[2]))
    if reason:
        shown = sa.func.coalesce(cases.problem, cases.reason)
        query = query.where(shown.startswith(f'{{"code":"{reason}"', autoescape=True))
    pages = (query.where(queries.in_group((ORDER.name, *group))) for group in groups)
    found = sorted({tuple(row) for page in pages for row in conn.execute(page.limit(limit + 1))})
    ids = [key.partition("/")[2] for _, key in found[:limit]]
    return ids, "{}:{}".format(*found[limit - 1]) if found[limit:] else None


def _head(case: Case) -> OrderBrief | None:
    try:
        return order_brief(case)
    except Park:  # it is parked as unreadable, and must still be seen
        return None


def _view(case: Case, head: OrderBrief | None, moved: Counter[str]) -> dict[str, Any]:
    validated = msgspec.json.decode(case.result_json("validating") or "{}", type=_Validated)
    return dict(progress_answer(case)) | {
        "currency": head and head.currency,
        "total": (case.amount or "").partition(" ")[0] or None,
        "dispatch_date": validated.dispatch_date,
        "payment": head
        and {
            "method": head.payment.method,
            "charged": format_minor(moved["charged"], head.currency),
            "refunded": format_minor(moved["refunded"], head.currency),
        },
    }
