"""Finds and sums cases in SQL, for any workflow, at a cost that does not grow with the archive."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, TypeVar

import sqlalchemy as sa

from phaseboard.blackboard import totals
from phaseboard.blackboard.records import INITIAL, CaseKey
from phaseboard.blackboard.tables import CaseProgress, CaseRow, audit, cases, facts, labels
from phaseboard.contracts.errors import Invalid
from phaseboard.contracts.statuses import Status
from phaseboard.storage import rows
from phaseboard.storage.paging import (
    Page,
    how_many_fit,
    page_by_key,
    read_time_cursor,
    size_of,
    time_cursor,
)
from phaseboard.storage.rows import R

Group = tuple[str, str, Status]  # workflow, phase, status
Walk = list[tuple[sa.Table, sa.ColumnElement[bool]]]  # stretches of one index
Row = TypeVar("Row", bound=CaseProgress)

# This many cases can be read and sorted in a moment.
FEW = 5000


@dataclass(frozen=True)
class Search:
    """Which cases of a workflow to find. All that is given must hold. `reason` is a code."""

    workflow: str
    phase: str | None = None
    status: str | None = None
    labels: dict[str, str] = field(default_factory=dict)
    id_prefix: str | None = None
    reason: str | None = None
    since_ms: int | None = None
    before_ms: int | None = None
    cursor: str | None = None
    limit: int = 50


@dataclass
class Sums:
    counts: Counter[tuple[str, Status]] = field(default_factory=Counter)  # by phase and status
    amounts: dict[str, dict[str, Decimal]] = field(default_factory=dict)  # by phase, then unit


def label(workflow: str, name: str, value: str) -> str:
    return f"{workflow}/{name}:{value}"


def reason_label(workflow: str, code: str) -> str:
    """The archive gives this to each case that has had the reason. No workflow's own is like it."""
    return f"{workflow}#reason:{code}"


def search(conn: sa.Connection, wanted: Search) -> Page[CaseRow]:
    """The archived cases that fit. Newest first, or by id for an id's prefix.

    page = search(conn, Search("order", labels={"customer": "c7"}, limit=5))
    """
    return search_as(conn, CaseRow, wanted)


def search_as(conn: sa.Connection, kind: type[Row], wanted: Search) -> Page[Row]:
    """Like `search`, with only the columns of `kind`. Without inputs, more rows fit on a page."""
    page = search_ids(conn, wanted)
    size = size_of(conn, *_large_columns(kind))
    count = how_many_fit(_sizes(conn, wanted.workflow, page.items, size))
    keys = [CaseKey(wanted.workflow, each).text for each in page.items[:count]]
    found = {row.key: row for row in rows.load(conn, kind, cases.c.key, keys)}
    cursor = cursor_after(conn, keys[-1]) if count < len(page.items) else page.next
    return Page([found[key] for key in keys], cursor)


def search_ids(conn: sa.Connection, wanted: Search) -> Page[str]:
    found: list[tuple[int, str]] = []
    for query in _queries(conn, wanted):
        case = query.selected_columns
        brief = query.with_only_columns(case.accepted_us, case.key, maintain_column_froms=True)
        found += [(at, key) for at, key in conn.execute(brief.limit(wanted.limit + 1))]
    if wanted.id_prefix:
        found.sort(key=lambda row: row[1])
    else:
        found.sort(reverse=True)
    page = Page.cut(found, wanted.limit, lambda last: time_cursor(*last))
    # A case that moved between two of the queries was found twice.
    return Page(list(dict.fromkeys(CaseKey.parse(key).id for _, key in page.items)), page.next)


def cursor_after(conn: sa.Connection, key: str) -> str:
    """For a page of `search_ids` or `oldest_first` that ends early, with this case."""
    at = conn.execute(sa.select(cases.c.accepted_us).where(cases.c.key == key)).scalar_one()
    return time_cursor(at, key)


def readable_at_once(conn: sa.Connection, workflow: str, ids: Sequence[str]) -> int:
    """How many of these cases take a page's bytes to read. None outgrows its input and history."""
    history = sa.select(sa.func.sum(size_of(conn, audit.c.entries))).where(
        audit.c.key == cases.c.key
    )
    size = size_of(conn, cases.c.input) + sa.func.coalesce(history.scalar_subquery(), 0)
    return how_many_fit(_sizes(conn, workflow, ids, size))


def oldest_first(
    conn: sa.Connection,
    workflow: str,
    places: Iterable[tuple[str, Status]],
    cursor: str | None,
    limit: int,
    reason: str | None = None,
) -> Page[str]:
    """The ids of the archived cases in any of these (phase, status) pairs. `reason` is a code.

    page = oldest_first(conn, "claim", [("paying", "parked")], cursor, 100)
    """
    at, key = cases.c.accepted_us, cases.c.key
    query = sa.select(at, key).order_by(at, key).limit(limit + 1)
    if cursor:
        last_us, last_key = read_time_cursor(cursor)
        if not last_key:
            raise Invalid("bad_cursor", "The cursor is not one that an earlier page gave.")
        query = query.where(at >= last_us, (at > last_us) | (key > last_key))
    if reason:
        query = query.where(cases.c.reason_code == reason)
    queries = (query.where(in_group((workflow, phase, status))) for phase, status in places)
    found = sorted({(row.accepted_us, row.key) for each in queries for row in conn.execute(each)})
    page = Page.cut(found, limit, lambda last: time_cursor(*last))
    return Page([CaseKey.parse(text).id for _, text in page.items], page.next)


def page_of_cases(
    conn: sa.Connection,
    kind: type[R],
    workflow: str,
    cursor: str | None,
    limit: int,
    *conditions: sa.ColumnElement[bool],
) -> Page[R]:
    """A workflow's rows of `cases` by id. `kind` is `CaseRow`, or a record of fewer columns.

    page = page_of_cases(conn, CaseRow, "claim", cursor, 500, cases.c.run > 1)
    """
    start = CaseKey(workflow, "").text
    query = sa.select(cases).where(cases.c.key < start + "\U0010ffff", *conditions)
    large = _large_columns(kind)
    return page_by_key(conn, kind, query, cases.c.key, cursor or start, limit, large=large)


def installation_id(conn: sa.Connection) -> str:
    """Random text that tells this installation from any other. A restore keeps it."""
    return str(conn.scalar(sa.select(facts.c.value).filter_by(name="installation")))


def restored_ms(conn: sa.Connection) -> int | None:
    """When this database was last restored from a backup, or None if it never was."""
    text = conn.scalar(sa.select(facts.c.value).filter_by(name="restored_ms"))
    return None if text is None else int(text)


def sums(conn: sa.Connection, workflow: str) -> Sums:
    """`conn` should be a snapshot, or a case may be counted as it is placed and again after."""
    found = Sums()
    amounts = defaultdict[str, dict[str, Decimal]](lambda: defaultdict(Decimal))
    for group in totals.read(conn):
        if group.workflow == workflow:
            found.counts[group.phase, group.status] += group.count
            if group.unit:
                amounts[group.phase][group.unit] += Decimal(group.amount)
    if count := conn.scalar(sa.select(sa.func.count()).where(in_group(unplaced(workflow)))):
        found.counts[INITIAL, "ready"] = count
    found.amounts = {phase: dict(by_unit) for phase, by_unit in amounts.items()}
    return found


def groups(conn: sa.Connection) -> set[Group]:
    """The groups that have archived cases."""
    return {(group.workflow, group.phase, group.status) for group in totals.read(conn)}


def unplaced(workflow: str) -> Group:
    """The cases that SQL has accepted, and the archive has not yet seen."""
    return (workflow, INITIAL, "ready")


def in_group(group: Group) -> sa.ColumnElement[bool]:
    workflow, phase, status = group
    return (cases.c.workflow == workflow) & (cases.c.phase == phase) & (cases.c.status == status)


def _large_columns(kind: type[R]) -> list[sa.Column[str]]:
    return [
        cases.c[name] for name in ("input", "reason", "problem") if name in kind.__struct_fields__
    ]


def _sizes(
    conn: sa.Connection, workflow: str, ids: Sequence[str], size: sa.ColumnElement[int]
) -> Iterator[int]:
    """In growing steps, since SQLite reads a value to measure it, and the first may be enough."""
    step = 50
    while ids:
        keys = [CaseKey(workflow, each).text for each in ids[:step]]
        query = sa.select(cases.c.key, size).where(rows.among(conn, cases.c.key, keys))
        sizes = {row.key: row[1] for row in conn.execute(query)}
        yield from (sizes.get(key, 0) for key in keys)
        ids, step = ids[step:], step * 4


def _queries(conn: sa.Connection, wanted: Search) -> Iterator[sa.Select[Any]]:
    """Walks the index of the filter that fits the fewest cases. The others judge what it finds."""
    status = "ready" if wanted.status == "working" else wanted.status  # claims are not archived
    names = [label(wanted.workflow, name, value) for name, value in wanted.labels.items()]
    names += [reason_label(wanted.workflow, wanted.reason)] if wanted.reason else []
    if len(wanted.labels) == len(names) == 1 and not (wanted.phase or status or wanted.id_prefix):
        yield _newest_first(_found(labels, labels.c.label == names[0]), labels, wanted)
        return
    # Each group is in order in the index, and there are few groups.
    by_group: Walk = [
        (cases, in_group(group))
        for group in groups(conn) | {unplaced(wanted.workflow)}
        if group == (wanted.workflow, wanted.phase or group[1], status or group[2])
    ]
    if not (names or wanted.id_prefix) or not by_group:
        yield from (_newest_first(_found(*part), cases, wanted) for part in by_group)
        return

    def judged(query: sa.Select[Any]) -> sa.Select[Any]:
        # Concatenating hides a column from the planner, which might walk its index instead.
        case = query.selected_columns
        if wanted.phase:
            query = query.where(case.phase + "" == wanted.phase)
        if status:
            query = query.where(case.status + "" == status)
        if wanted.reason:  # its label stays when a case goes on
            query = query.where(case.reason_code == wanted.reason)
        for name in names:
            other = labels.alias()
            same = (other.c.accepted_us == case.accepted_us) & (other.c.key == case.key)
            has = sa.select(1).where(other.c.label == name, same).correlate_except(other)
            query = query.where(has.scalar_subquery() == 1)
        return query

    walks: list[Walk] = [*([(labels, labels.c.label == name)] for name in names), by_group]
    sizes = [sum(_size(conn, *part, wanted) for part in walk) for walk in walks]
    best = sizes.index(min(sizes))
    if not wanted.id_prefix:
        names[best : best + 1] = []
        for table, where in walks[best]:
            yield _newest_first(judged(_found(table, where)), table, wanted)
        return

    start = CaseKey(wanted.workflow, wanted.id_prefix).text
    sources = [_between(sa.select(cases), cases, wanted)]
    if sizes[best] < FEW:  # The limit keeps the planner from walking the ids after all.
        few = (_between(_found(*part), part[0], wanted).limit(FEW) for part in walks[best])
        sources = [sa.select(query.subquery()) for query in few]
    for query in sources:
        key = query.selected_columns.key
        query = query.where(key >= start, key < start + "\U0010ffff")
        if wanted.cursor:
            query = query.where(key > read_time_cursor(wanted.cursor)[1])
        yield judged(query).order_by(key)


def _found(table: sa.Table, where: sa.ColumnElement[bool]) -> sa.Select[Any]:
    query = sa.select(cases).where(where)
    return query if table is cases else query.join(labels, labels.c.key == cases.c.key)


def _size(
    conn: sa.Connection, table: sa.Table, where: sa.ColumnElement[bool], wanted: Search
) -> int:
    some = _between(sa.select(table.c.accepted_us).where(where), table, wanted).limit(FEW)
    return conn.scalar(sa.select(sa.func.count()).select_from(some.subquery())) or 0


def _newest_first(query: sa.Select[Any], table: sa.Table, wanted: Search) -> sa.Select[Any]:
    at, key = table.c.accepted_us, table.c.key
    if wanted.cursor:
        last_us, last_key = read_time_cursor(wanted.cursor)
        query = query.where(at <= last_us, (at < last_us) | (key < last_key))
    return _between(query, table, wanted).order_by(at.desc(), key.desc())


def _between(query: sa.Select[Any], table: sa.Table, wanted: Search) -> sa.Select[Any]:
    if wanted.since_ms is not None:
        query = query.where(table.c.accepted_us >= wanted.since_ms * 1000)
    if wanted.before_ms is not None:
        query = query.where(table.c.accepted_us < wanted.before_ms * 1000)
    return query
