"""What the commands that read a file share: their options, and how they report."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

from pydantic import ValidationError
from typer import Argument, Option

from phaseboard import Invalid, Outage
from phaseboard.ext.commands import (
    read_settings,
    say,
    say_table,
    warn,
)
from phaseboard.shop.imports import files
from phaseboard.shop.imports.importing import Problem
from phaseboard.shop.settings import TimezoneSettings

RETRY_SECONDS = 120  # A long import outlasts a restart, or a backlog that is draining.
LISTED = 100

File = Annotated[
    Path, Argument(metavar="FILE", exists=True, dir_okay=False, help="CSV, xlsx or JSON.")
]
Second = Annotated[
    Path | None,
    Option("--orders", metavar="FILE", exists=True, help="The orders, if FILE holds only lines."),
]
Currency = Annotated[str | None, Option(metavar="CODE", help="For rows that state none.")]
Payment = Annotated[
    str | None, Option(metavar="METHOD", help="card, invoice or prepaid, if the file states none.")
]
Source = Annotated[str | None, Option(metavar="NAME", help="Put NAME- before each order id.")]
Map = Annotated[
    list[str] | None,
    Option("--map", metavar="FIELD=HEADING", help="The column of a field. May be repeated."),
]
Mark = Annotated[str | None, Option(metavar=".|,", help="The decimal mark, to settle 1,250.")]
DateOrder = Annotated[str | None, Option(metavar="dmy|mdy", help="To settle 01/02/2026.")]
Zone = Annotated[
    str | None, Option(metavar="ZONE", help="For times with no offset. [default: the shop's]")
]
Sheet = Annotated[str | None, Option(metavar="NAME", help="The workbook's sheet.")]
Encoding = Annotated[
    str | None, Option(metavar="NAME", help="If it is neither Unicode nor Windows-1252.")
]
DryRun = Annotated[bool, Option("--dry-run", help="Show what would happen, and change nothing.")]
Rejects = Annotated[
    Path | None,
    Option("--save-rejected", metavar="FILE", help="Save the rejected rows, to fix and import."),
]


def reader_options(arguments: dict[str, Any]) -> files.Options:
    """The reader's options, from those of a command's arguments that have their names."""
    given = {name: arguments[name] for name in files.Options.model_fields if arguments.get(name)}
    pairs = [pair.partition("=") for pair in given.get("columns", ())]
    if not all(equals for _, equals, _ in pairs):
        raise Invalid("bad_option", '--map takes FIELD=HEADING, such as --map "sku=Item no".')
    given["columns"] = {name.strip(): heading for name, _, heading in pairs}
    if "timezone" not in given:
        given["timezone"] = read_settings(TimezoneSettings, arguments["data"]).timezone
    try:
        return files.Options(**given)
    except ValidationError as error:
        problem = error.errors()[0]
        option = str(problem["loc"][0]).replace("_", "-")
        message = problem["msg"].removeprefix("Value error, ")
        raise Invalid("bad_option", f"--{option}: {message}.") from None


def require_new(path: Path | None) -> None:
    """Checked before anything is done: the file might be the very one being imported."""
    if path and path.exists():
        raise Invalid("file_exists", f"{path} already exists. Choose another name, or remove it.")
    if path and not path.parent.is_dir():
        raise Invalid("no_folder", f"There is no folder {path.parent} to write {path.name} in.")


@contextmanager
def resumable() -> Iterator[None]:
    advice = "Run the same command again to finish: nothing is taken twice."
    try:
        yield
    except Outage as error:
        raise Outage(error.code, f"{error.message}\n{advice}") from None
    except KeyboardInterrupt:
        warn(f"Stopped. What was already accepted goes on. {advice}")
        raise


def sum_up(things: str, counts: dict[str, int], dry_run: bool) -> None:
    parts = ", ".join(f"{number:,} {name}" for name, number in counts.items() if number)
    start = f"Dry run, nothing changed. {things} would be" if dry_run else things
    say(f"{start}: {parts or 'nothing to do'}.")


def list_problems(title: str, heading: str, problems: list[Problem]) -> None:
    if problems:
        say(f"{title}:")
        list_rows(["LINE", heading, "REASON"], [[p.line, p.id, p.reason] for p in problems])


def list_rows(header: list[str], rows: list[list[object]]) -> None:
    say_table(header, rows[:LISTED])
    if len(rows) > LISTED:
        say(f"and {len(rows) - LISTED:,} more, which --json lists.")
    say()


def mention_unread(unread_columns: list[str]) -> None:
    if unread_columns:
        warn(f"Columns not read: {', '.join(unread_columns)}. --map FIELD=HEADING takes one in.")


def mention_encoding(encoding: str | None) -> None:
    if encoding:
        warn(f"Read as {encoding}.")
