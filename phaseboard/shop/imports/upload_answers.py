"""The answers of the HTTP API about uploaded imports."""

from typing import Literal

from typing_extensions import TypedDict

from phaseboard.ext.jobs import JobState


class ImportProgress(TypedDict):
    stage: str
    done: int
    total: int


class ImportProblem(TypedDict):
    id: str
    line: int
    reason: str


class ImportReport(TypedDict):
    """`encoding` is what a file of text was read as, and null for a workbook or if not known."""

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
