"""Long lists, a page at a time. A cursor is text that says where the page before ended."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import sqlalchemy as sa

from phaseboard.contracts.errors import Invalid
from phaseboard.storage import rows
from phaseboard.storage.rows import R

T = TypeVar("T")


@dataclass
class Page(Generic[T]):
    """Some items of a list, and the cursor of the `next` page, which is None on the last."""

    items: list[T]
    next: str | None = None

    @staticmethod
    def cut(found: Sequence[T], limit: int, cursor_of: Callable[[T], str]) -> "Page[T]":
        """The first `limit`. Look for one more than that, which shows whether a page follows."""
        items = list(found[:limit])
        return Page(items, cursor_of(items[-1]) if len(found) > limit else None)


def page_by_key(
    conn: sa.Connection,
    kind: type[R],
    query: sa.Select[Any],
    key: sa.Column[str],
    cursor: str | None,
    limit: int,
    *,
    descending: bool = False,
) -> Page[R]:
    """A page of what `query` finds, in the order of a unique text column.

    page = page_by_key(conn, Claim, sa.select(claims), claims.c.id, cursor, 100)
    """
    if cursor:
        query = query.where(key < cursor if descending else key > cursor)
    ordered = query.order_by(key.desc() if descending else key).limit(limit + 1)
    return Page.cut(rows.select(conn, kind, ordered), limit, lambda row: getattr(row, key.name))


def every_page(read: Callable[[str | None], Page[T]]) -> Iterator[list[T]]:
    """The items of each page in turn, given a function from a cursor to its page."""
    page = read(None)
    yield page.items
    while page.next:
        page = read(page.next)
        yield page.items


def time_cursor(at: int, key: str) -> str:
    """For a list in order of time, in which `key` breaks ties."""
    return f"{at}:{key}"


def read_time_cursor(cursor: str) -> tuple[int, str]:
    at, _, key = cursor.partition(":")
    if not (at.isascii() and at.isdigit() and len(at) < 19):
        raise Invalid("bad_cursor", "The cursor is not one that an earlier page gave.")
    return int(at), key
