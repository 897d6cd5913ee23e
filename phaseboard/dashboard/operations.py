"""Ways to read cases that only pages need."""

from collections.abc import Sequence

import sqlalchemy as sa

from phaseboard.blackboard import queries
from phaseboard.blackboard.queries import Search
from phaseboard.blackboard.tables import CaseProgress, labels
from phaseboard.engine.access import READ, Caller, operation
from phaseboard.engine.engine import Engine
from phaseboard.engine.listing import first_cases
from phaseboard.phases.case import Case
from phaseboard.storage.paging import Page

MAX_LABEL_NAMES = 6


@operation(READ)
async def search_cases(
    engine: Engine, caller: Caller, wanted: Search, *, catch_up: bool = True
) -> Page[CaseProgress]:
    """The cases that fit, as rows for `ui.case_table`. It is cheaper than `list_cases`.

        page = await search_cases(visit.engine, visit.caller, Search("claim", status="parked"))

    Without `catch_up` it does not ask Redis at all, and finds what has been archived so far.
    """
    if catch_up:
        await engine.catch_up(roughly=True)
    return await engine.read(queries.search_as, CaseProgress, wanted)


@operation(READ)
async def get_cases(
    engine: Engine, caller: Caller, workflow: str, ids: Sequence[str]
) -> list[Case]:
    """Those that exist, or as many of the first as fit on a page."""
    return (await first_cases(engine, workflow, ids))[0]


@operation(READ)
async def list_label_names(engine: Engine, caller: Caller, workflow: str) -> list[str]:
    """The first few that a workflow's cases have."""
    return await engine.read(_label_names, workflow)


def _label_names(conn: sa.Connection, workflow: str) -> list[str]:
    """A table does not declare them, so hop through the index from one name to the next."""
    names: list[str] = []
    prefix = after = f"{workflow}/"
    while len(names) < MAX_LABEL_NAMES:
        found = conn.scalar(sa.select(sa.func.min(labels.c.label)).where(labels.c.label >= after))
        if not (found and found.startswith(prefix)):
            break
        names.append(found.removeprefix(prefix).partition(":")[0])
        after = f"{prefix}{names[-1]};"  # the character after ":"
    return names
