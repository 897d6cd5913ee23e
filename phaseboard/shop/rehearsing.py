"""A preview that cannot differ from the real thing, since it is that, rolled back."""

from collections.abc import Callable
from contextlib import suppress
from typing import Concatenate, ParamSpec, TypeVar

import sqlalchemy as sa

from phaseboard.ext.cases import Engine, Outbox

P = ParamSpec("P")
T = TypeVar("T")


class _RollBack(Exception):
    pass


async def rehearse(
    engine: Engine,
    work: Callable[Concatenate[sa.Connection, Outbox, P], T],
    *args: P.args,
    **kwargs: P.kwargs,
) -> T:
    """What `engine.write` would return, or raise. Nothing is changed."""
    results: list[T] = []

    def try_out(conn: sa.Connection, outbox: Outbox) -> None:
        results.append(work(conn, outbox, *args, **kwargs))
        raise _RollBack

    with suppress(_RollBack):
        await engine.write(try_out)
    return results[-1]
