"""Commands that read a file of products or orders."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from pydantic import ValidationError
from typer import Argument, Exit, Option

from phaseboard import Invalid, Outage
from phaseboard.ext.commands import (
    AsJson,
    Data,
    connect,
    counted,
    progress_bar,
    read_settings,
    say,
    say_json,
    say_table,
    warn,
)
from phaseboard.shop.imports import files
from phaseboard.shop.imports.changes import ProductChange, as_row
from phaseboard.shop.imports.importing import OrderReport, Problem, import_orders, import_products
from phaseboard.shop.settings import TimezoneSettings

RETRY_SECONDS = 120  # A long import outlasts a restart, or a backlog that is draining.
LISTED = 100
LEFT_ALONE = {
    "undated": "If the file's counts are right as of now, add --set-stock.",
    "outdated": "Stock has moved since, and the file only repeats what was there.",
}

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


def products(
    file: File,
    currency: Currency = None,
    dry_run: DryRun = False,
    set_stock: Annotated[
        bool, Option("--set-stock", help="The counts with no counted_at are right as of now.")
    ] = False,
    force: Annotated[
        bool, Option("--force", help="Take every count, even if stock has moved since its date.")
    ] = False,
    rejects: Rejects = None,
    columns: Map = None,
    decimal: Mark = None,
    date_order: DateOrder = None,
    timezone: Zone = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
    as_json: AsJson = False,
    data: Data = None,
) -> None:
    """Columns: sku, name, price, currency, and optionally on_hand, counted_at and tracked.

    A known product keeps its stock, unless its row has a counted_at or you pass --set-stock.
    """
    options = _options(locals())
    _check_new(rejects)
    with connect(data, retry_seconds=RETRY_SECONDS) as client, _resumable(), progress_bar() as bar:
        read = files.read_products(file, options)
        report = import_products(
            client, read, bar, set_stock=set_stock, force=force, dry_run=dry_run
        )
    _mention_encoding(read)
    _mention(read.unread_columns)
    counts = {name: report.outcomes[name] for name in ("created", "updated", "unchanged")}
    left = report.counts_left()
    if as_json:
        lists = {"rejected": list(map(asdict, report.rejected)), "changes": report.changes}
        say_json({**counts, **lists, "counts_left": left, "encoding": read.encoding})
    else:
        _list_changes(report.changes if dry_run else [])
        _list("Rejected", "SKU", report.rejected)
        _sum_up(counted(len(read), "product"), counts | {"rejected": len(report.rejected)}, dry_run)
        for reason, number in left.items():
            if number:
                say(f"  {counted(number, f'{reason} count')} left alone. {LEFT_ALONE[reason]}")
    if report.stale:
        warn("To take those rows without their counts, import again with --map on_hand=")
        warn("If those counts are right as of now, import again with --force.")
    if rejects and report.rejected:
        entries = (files.ProductEntry(p.id, p.line, None, p.reason) for p in report.rejected)
        read.save_rejected(entries, rejects)
        warn(f"The rejected rows are in {rejects}.")
    raise Exit(1 if report.rejected else 0)


def orders(
    file: File,
    currency: Currency = None,
    payment: Payment = None,
    source: Source = None,
    wait: Annotated[
        bool, Option("--wait", help="Return when each order is done, waiting or parked.")
    ] = False,
    dry_run: DryRun = False,
    rejects: Rejects = None,
    second: Second = None,
    columns: Map = None,
    decimal: Mark = None,
    date_order: DateOrder = None,
    timezone: Zone = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
    as_json: AsJson = False,
    data: Data = None,
) -> None:
    """Columns: order_id, sku, quantity, unit_price, customer_id and currency, or their usual other
    names. Exports of Shopify and WooCommerce are recognised, and need --source.
    """
    options = _options(locals())
    _check_new(rejects)
    with connect(data, retry_seconds=RETRY_SECONDS) as client, _resumable(), progress_bar() as bar:
        read = files.read_orders(file, options, second)
        report = import_orders(client, read, bar, wait=wait, dry_run=dry_run)
    _mention_encoding(read)
    _mention(read.unread_columns)
    if as_json:
        answer = {"accepted": report.accepted, "duplicates": report.duplicates}
        problems = {"rejected": report.rejected} | (
            {"failed": report.failed} if report.failed else {}
        )
        listed = {name: [asdict(p) for p in found] for name, found in problems.items()}
        say_json({**answer, **listed, "encoding": read.encoding})
    else:
        _describe(report, len(read), dry_run)
    if rejects and report.rejected:
        read.save_rejected({problem.id: problem.reason for problem in report.rejected}, rejects)
        warn(f"The rejected rows are in {rejects}.")
    raise Exit(1 if report.rejected or report.failed else 0)


def draft(
    file: File,
    out: Annotated[Path, Argument(metavar="CATALOG", help="The CSV file to write.")],
    currency: Currency = None,
    second: Second = None,
    columns: Map = None,
    decimal: Mark = None,
    date_order: DateOrder = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
) -> None:
    """Each SKU gets its most usual price, and as much stock as the orders need. Needs no server."""
    options = _options(locals() | {"payment": "invoice", "source": "shop", "timezone": "UTC"})
    _check_new(out)
    entries = files.read_orders(file, options, second)
    if not (drafts := files.draft_catalog(entries)):
        if any(each.order for each in entries):
            raise Invalid("no_products", f"{file} has only custom lines, which need no catalog.")
        reason = next((f" Line {each.line}: {each.reason}" for each in entries), "")
        raise Invalid("no_orders", f"{file} holds no valid order.{reason}")
    files.write_catalog(drafts, out)
    _mention_encoding(entries)
    say(f"Wrote {counted(len(drafts), 'product')} to {out}.")
    say("Check its prices and on_hand, then load it with `phaseboard import products`.")


def _options(arguments: dict[str, Any]) -> files.Options:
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


def _check_new(path: Path | None) -> None:
    """Checked before anything is done: the file might be the very one being imported."""
    if path and path.exists():
        raise Invalid("file_exists", f"{path} already exists. Choose another name, or remove it.")
    if path and not path.parent.is_dir():
        raise Invalid("no_folder", f"There is no folder {path.parent} to write {path.name} in.")


@contextmanager
def _resumable() -> Iterator[None]:
    advice = "Run the same command again to finish: nothing is taken twice."
    try:
        yield
    except Outage as error:
        raise Outage(error.code, f"{error.message}\n{advice}") from None
    except KeyboardInterrupt:
        warn(f"Stopped. What was already accepted goes on. {advice}")
        raise


def _describe(report: OrderReport, total: int, dry_run: bool) -> None:
    _list("Rejected", "ORDER", report.rejected)
    _list("Short of stock" if dry_run else "Failed or parked", "ORDER", report.failed)
    counts = {"accepted": report.accepted, "already known": report.duplicates}
    _sum_up(counted(total, "order"), counts | {"rejected": len(report.rejected)}, dry_run)
    if report.updated:
        say(f"  {report.updated:,} of those known are now paid, cancelled or shipped")
    worth = " and ".join(f"{amount:,} {code}" for code, amount in sorted(report.totals.items()))
    for outcome, number in report.outcomes.most_common():
        if outcome == "confirmed":
            outcome = f"{'in stock' if dry_run else outcome}, worth {worth}"
        elif outcome == "waiting on approval":
            outcome += " (see `phaseboard approvals`)"
        say(f"  {number:,} {outcome}")


def _sum_up(things: str, counts: dict[str, int], dry_run: bool) -> None:
    parts = ", ".join(f"{number:,} {name}" for name, number in counts.items() if number)
    start = f"Dry run, nothing changed. {things} would be" if dry_run else things
    say(f"{start}: {parts or 'nothing to do'}.")


def _list(title: str, heading: str, problems: list[Problem]) -> None:
    if problems:
        say(f"{title}:")
        _table(["LINE", heading, "REASON"], [[p.line, p.id, p.reason] for p in problems])


def _list_changes(changes: list[ProductChange]) -> None:
    if changes:
        header = ["LINE", "SKU", "OLD PRICE", "NEW PRICE", "OLD COUNT", "NEW COUNT", "NOTE"]
        _table(header, list(map(as_row, changes)))


def _table(header: list[str], rows: list[list[object]]) -> None:
    say_table(header, rows[:LISTED])
    if len(rows) > LISTED:
        say(f"and {len(rows) - LISTED:,} more, which --json lists.")
    say()


def _mention_encoding(read: files.OrderFile | files.ProductFile) -> None:
    if read.encoding:
        warn(f"Read as {read.encoding}.")


def _mention(unread_columns: list[str]) -> None:
    if unread_columns:
        warn(f"Columns not read: {', '.join(unread_columns)}. --map FIELD=HEADING takes one in.")
