"""The answers of the HTTP API about uploaded imports."""

from typing import Literal, NotRequired

from typing_extensions import TypedDict

from phaseboard.ext.jobs import JobState
from phaseboard.shop.imports.changes import ProductChange


class ImportProgress(TypedDict):
    stage: str
    done: int
    total: int


class ImportProblem(TypedDict):
    id: str
    line: int
    reason: str


class ImportReport(TypedDict):
    """`encoding` is what a file of text was read as, and null for a workbook or if not known.

    A file of products has `counts_left`: how many differing counts were left alone, by reason.
    Its preview has the first `changes`, of `change_count`.
    """

    counts: dict[str, int]
    outcomes: dict[str, int]
    totals: dict[str, str]
    failed: list[ImportProblem]
    total: int
    unread_columns: list[str]
    rejected: list[ImportProblem]
    rejected_count: int
    rejected_file: str | None
    encoding: str | None
    counts_left: NotRequired[dict[str, int]]
    changes: NotRequired[list[ProductChange]]
    change_count: NotRequired[int]


class Import(TypedDict):
    """An upload. It has its `progress` while it is read, and its `report` once it is done."""

    id: str
    kind: Literal["orders", "products"]
    filename: str
    dry_run: bool
    by: str
    state: JobState
    created_at: str
    error: str | None
    progress: ImportProgress | None
    report: ImportReport | None


class Imports(TypedDict):
    """A page of uploads, newest first. `next` is the cursor of the page after it."""

    imports: list[Import]
    next: str | None
