"""Commands that read a file of products or orders."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from phaseboard import Invalid
from phaseboard.ext.commands import (
    AsJson,
    Data,
    connect,
    counted,
    progress_bar,
    say,
    say_json,
    warn,
)
from phaseboard.shop.imports import files
from phaseboard.shop.imports.changes import ProductChange, as_row
from phaseboard.shop.imports.console import (
    RETRY_SECONDS,
    Currency,
    DateOrder,
    DryRun,
    Encoding,
    File,
    Map,
    Mark,
    Payment,
    Rejects,
    Second,
    Sheet,
    Source,
    Zone,
    list_problems,
    list_rows,
    mention_encoding,
    mention_unread,
    reader_options,
    require_new,
    resumable,
    sum_up,
)
from phaseboard.shop.imports.importing import OrderReport, import_orders, import_products

LEFT_ALONE = {
    "undated": "If the file's counts are right as of now, add --set-stock.",
    "outdated": "Stock has moved since, and the file only repeats what was there.",
}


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
    options = reader_options(locals())
    require_new(rejects)
    with connect(data, retry_seconds=RETRY_SECONDS) as client, resumable(), progress_bar() as bar:
        read = files.read_products(file, options)
        report = import_products(
            client, read, bar, set_stock=set_stock, force=force, dry_run=dry_run
        )
    mention_encoding(read.encoding)
    mention_unread(read.unread_columns)
    counts = {name: report.outcomes[name] for name in ("created", "updated", "unchanged")}
    left = report.counts_left()
    if as_json:
        lists = {"rejected": list(map(asdict, report.rejected)), "changes": report.changes}
        say_json({**counts, **lists, "counts_left": left, "encoding": read.encoding})
    else:
        _list_changes(report.changes if dry_run else [])
        list_problems("Rejected", "SKU", report.rejected)
        sum_up(counted(len(read), "product"), counts | {"rejected": len(report.rejected)}, dry_run)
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
    options = reader_options(locals())
    require_new(rejects)
    with connect(data, retry_seconds=RETRY_SECONDS) as client, resumable(), progress_bar() as bar:
        read = files.read_orders(file, options, second)
        report = import_orders(client, read, bar, wait=wait, dry_run=dry_run)
    mention_encoding(read.encoding)
    mention_unread(read.unread_columns)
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
    options = reader_options(locals() | {"payment": "invoice", "source": "shop", "timezone": "UTC"})
    require_new(out)
    entries = files.read_orders(file, options, second)
    if not (drafts := files.draft_catalog(entries)):
        if any(each.order for each in entries):
            raise Invalid("no_products", f"{file} has only custom lines, which need no catalog.")
        reason = next((f" Line {each.line}: {each.reason}" for each in entries), "")
        raise Invalid("no_orders", f"{file} holds no valid order.{reason}")
    files.write_catalog(drafts, out)
    mention_encoding(entries.encoding)
    say(f"Wrote {counted(len(drafts), 'product')} to {out}.")
    say("Check its prices and on_hand, then load it with `phaseboard import products`.")


def _describe(report: OrderReport, total: int, dry_run: bool) -> None:
    list_problems("Rejected", "ORDER", report.rejected)
    list_problems("Short of stock" if dry_run else "Failed or parked", "ORDER", report.failed)
    counts = {"accepted": report.accepted, "already known": report.duplicates}
    sum_up(counted(total, "order"), counts | {"rejected": len(report.rejected)}, dry_run)
    if report.updated:
        say(f"  {report.updated:,} of those known are now paid, cancelled or shipped")
    worth = " and ".join(f"{amount:,} {code}" for code, amount in sorted(report.totals.items()))
    for outcome, number in report.outcomes.most_common():
        if outcome == "confirmed":
            outcome = f"{'in stock' if dry_run else outcome}, worth {worth}"
        elif outcome == "waiting on approval":
            outcome += " (see `phaseboard approvals`)"
        say(f"  {number:,} {outcome}")


def _list_changes(changes: list[ProductChange]) -> None:
    if changes:
        header = ["LINE", "SKU", "OLD PRICE", "NEW PRICE", "OLD COUNT", "NEW COUNT", "NOTE"]
        list_rows(header, list(map(as_row, changes)))
