"""Reads many cases without holding more than a few megabytes of them at a time."""

from collections.abc import AsyncIterator, Sequence

from phaseboard.blackboard import queries
from phaseboard.engine.engine import Engine
from phaseboard.phases.case import Case
from phaseboard.storage.paging import Page, how_many_fit


async def cases_in_batches(
    engine: Engine, workflow: str, ids: Sequence[str], wait_seconds: float = 0
) -> AsyncIterator[list[Case]]:
    """Like `engine.cases`, for any number of cases of any size.

    async for some in cases_in_batches(engine, "claim", ids): ...
    """
    end_ms = engine.now_ms() + wait_seconds * 1000
    while ids:
        count = await engine.read(queries.readable_at_once, workflow, ids) if ids[1:] else 1
        seconds = (end_ms - engine.now_ms()) / 1000 if wait_seconds else 0
        yield await engine.cases(workflow, ids[:count], seconds)
        ids = ids[count:]


async def first_cases(engine: Engine, workflow: str, ids: Sequence[str]) -> tuple[list[Case], bool]:
    """As many of these cases as fit on a page, and whether any were left out."""
    found: list[Case] = []
    sizes: list[int] = []
    async for some in cases_in_batches(engine, workflow, ids):
        found += some
        sizes += map(size_of_case, some)
        if (count := how_many_fit(sizes)) < len(found):
            return found[:count], True
    return found, False


def size_of_case(case: Case) -> int:
    return sum(map(len, case.stored.fields.values()))


async def read_page(engine: Engine, workflow: str, page: Page[str]) -> Page[Case]:
    """The cases of a page of ids from `oldest_first`. It ends early if they are large.

    page = await read_page(engine, "claim", await engine.read(oldest_first, ...))
    """
    found, cut = await first_cases(engine, workflow, page.items)
    return Page(found, await engine.read(queries.cursor_after, found[-1].key) if cut else page.next)
