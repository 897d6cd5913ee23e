"""Long lists, a page at a time. A cursor is text that says where the page before ended."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import sqlalchemy as sa

from phaseboard.contracts.errors import Invalid
from phaseboard.storage import rows
from phaseboard.storage.rows import R

T = TypeVar("T")

# A page of large items ends early. Its answer stays in memory for as long as its reader stalls.
PAGE_BYTES = 4_000_000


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
    large: Sequence[sa.Column[str]] = (),
) -> Page[R]:
    """A page of what `query` finds, in the order of a unique text column.

        page = page_by_key(conn, Claim, sa.select(claims), claims.c.id, cursor, 100)

    It ends early, though never before its first row, where the text columns `large` reach 4 MB.
    """
    if cursor:
        query = query.where(key < cursor if descending else key > cursor)
    ordered = query.order_by(key.desc() if descending else key)
    found, more = select_page(conn, kind, ordered, limit, large)
    return Page(found, getattr(found[-1], key.name) if more else None)


def select_page(
    conn: sa.Connection,
    kind: type[R],
    ordered: sa.Select[Any],
    limit: int,
    large: Sequence[sa.Column[str]],
) -> tuple[list[R], bool]:
    """The first rows that fit on a page, by their columns `large`, and whether more follow."""
    if large:
        sizes = ordered.with_only_columns(size_of(conn, *large), maintain_column_froms=True)
        with conn.execute(sizes.limit(limit)) as measured:
            limit = how_many_fit(measured.scalars()) or 1
    found = rows.select(conn, kind, ordered.limit(limit + 1))
    return found[:limit], len(found) > limit


def how_many_fit(sizes: Iterable[int]) -> int:
    """How many of the first items make a page. The first always fits. It reads no further."""
    count = total = 0
    for size in sizes:
        if (total := total + size) > PAGE_BYTES and count:
            break
        count += 1
    return count


def size_of(conn: sa.Connection, *columns: sa.Column[str]) -> sa.ColumnElement[int]:
    """The bytes in these text columns of a row."""
    sqlite = conn.dialect.name == "sqlite"
    sizes = (
        sa.func.length(sa.cast(each, sa.BLOB)) if sqlite else sa.func.octet_length(each)
        for each in columns
    )
    first, *rest = (sa.func.coalesce(size, 0) for size in sizes)
    total: sa.ColumnElement[int] = sum(rest, start=first + 0)
    return total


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
