"""A case's calls as people see them, and the discrepancies that they must look at."""

import msgspec
import sqlalchemy as sa

from phaseboard.blackboard import calls, discrepancies, tables
from phaseboard.blackboard.calls import CallState
from phaseboard.blackboard.outbox import Outbox
from phaseboard.blackboard.records import CaseKey
from phaseboard.blackboard.tables import DiscrepancyRow
from phaseboard.contracts.errors import NotFound
from phaseboard.contracts.events import Noted
from phaseboard.contracts.sealing import masked
from phaseboard.engine.access import APPROVE, READ, Caller, operation
from phaseboard.engine.engine import Engine
from phaseboard.phases.case import Case
from phaseboard.storage import rows
from phaseboard.storage.paging import Page, select_page


class CaseCall(msgspec.Struct):
    """`arguments` and `output` are JSON, or "" if they are not known."""

    key: str
    tool: str
    state: CallState
    arguments: str
    output: str
    cause: str  # why it is open
    lost: bool  # it is of a later step, which Redis lost


class OpenDiscrepancy(msgspec.Struct):
    id: str
    workflow: str
    case_id: str
    tool: str
    key: str
    code: str
    message: str
    at_ms: int


def case_calls(case: Case) -> list[CaseCall]:
    """Those of its present phase that wait for a person, or that may have had effect."""
    present = calls.present_calls(case.key, case.stored)
    stored = ((key, calls.decode_record(text)) for key, text in case.stored.calls().items())
    lost = {key: record for key, record in stored if record.ahead}
    return [
        CaseCall(
            key,
            each.tool,
            each.state,
            masked(each.arguments),
            masked(each.output),
            each.cause,
            key in lost,
        )
        for key, each in (present | lost).items()
        if each.state != "new"
    ]


@operation(READ)
async def list_discrepancies(
    engine: Engine, caller: Caller, limit: int = 1000, skip: int = 0
) -> Page[OpenDiscrepancy]:
    """The open ones, oldest first. The cursor is how many to skip."""
    await engine.catch_up()
    table = tables.discrepancies
    query = sa.select(table).filter_by(state="open").order_by(table.c.at_ms, table.c.id)
    found, more = await engine.read(
        select_page, DiscrepancyRow, query.offset(skip), limit, [table.c.call]
    )
    return Page(list(map(_shown, found)), str(skip + len(found)) if more else None)


@operation(APPROVE)
async def dismiss_discrepancy(
    engine: Engine, caller: Caller, discrepancy_id: str, note: str | None = None
) -> OpenDiscrepancy:
    """Say that it has been dealt with. Saying so twice is harmless."""

    def dismiss(conn: sa.Connection, outbox: Outbox) -> DiscrepancyRow:
        table = tables.discrepancies
        for row in rows.load(conn, DiscrepancyRow, table.c.id, [discrepancy_id], lock=True):
            if row.state == "open":
                conn.execute(table.update().filter_by(id=row.id).values(state="dismissed"))
                event = Noted(type="discrepancy_dismissed", id=row.id, note=note)
                outbox.note(row.key, caller.name, event)
            return row
        raise NotFound("unknown_discrepancy", f"There is no discrepancy {discrepancy_id!r}.")

    return _shown(await engine.write(dismiss))


def _shown(row: DiscrepancyRow) -> OpenDiscrepancy:
    workflow, case_id = CaseKey.parse(row.key)
    message = discrepancies.MESSAGES[row.code].format(tool=row.tool)
    return OpenDiscrepancy(
        row.id, workflow, case_id, row.tool, row.call, row.code, message, row.at_ms
    )
