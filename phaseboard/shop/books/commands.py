"""Commands that export and reconcile the books."""

import sys
from collections.abc import Callable
from datetime import date
from enum import StrEnum
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

from typer import Argument, Exit, Option

from phaseboard import Invalid
from phaseboard.client import ExportKind
from phaseboard.ext.commands import (
    AsJson,
    Data,
    connect,
    say,
    say_json,
    say_table,
)
from phaseboard.shop.books.days import days_of

Day = Annotated[str | None, Option(metavar="YYYY-MM-DD", help="That day counts too.")]

RECONCILE_SECONDS = 6 * 3600  # it asks the provider about every payment


class Format(StrEnum):
    csv = "csv"
    jsonl = "jsonl"


Form = Annotated[Format | None, Option(help="[default: csv, or jsonl for a FILE that ends so]")]
Out = Annotated[Path | None, Argument(metavar="[FILE]", help="A new file. [default: stdout]")]


def _dated_export(kind: ExportKind, help: str) -> Callable[..., None]:
    def command(
        file: Out = None,
        since: Day = None,
        until: Day = None,
        month: Annotated[str | None, Option(metavar="YYYY-MM", help="In place of days.")] = None,
        format: Form = None,
        data: Data = None,
    ) -> None:
        if month and (since or until):
            raise Invalid("bad_option", "Give either --month, or --since and --until.")
        first, last = days_of(month) if month else (parse_day(since), parse_day(until))
        _export(kind, file, format, data, since=first, until=last)

    command.__doc__ = help
    return command


export_payments = _dated_export("payments", "One row a sale, credit or reversal. The rows add up.")
export_lines = _dated_export("lines", "One row for each line and charge of a sale or credit.")
export_tax = _dated_export("tax", "One row for each month, currency, country and rate.")
export_received = _dated_export("received", "One row a payment, by the day on which it came.")
export_orders = _dated_export(
    "orders", "One row an order, whatever became of it, by when it was placed."
)


def export_stock(file: Out = None, format: Form = None, data: Data = None) -> None:
    """Correct its on_hand and load it with `phaseboard import products` to take stock."""
    _export("stock", file, format, data)


def _export(
    kind: ExportKind,
    file: Path | None,
    format: Format | None,
    data: Path | None,
    **days: date | None,
) -> None:
    if file and (file.exists() or not file.parent.is_dir()):
        raise Invalid("bad_file", f"{file} already exists, or its folder does not.")
    form = format or (Format.jsonl if file and file.suffix.lower() == ".jsonl" else Format.csv)
    with connect(data) as client:
        chunks = client.export(kind, format=form.value, **days)
        if not file:
            sys.stdout.buffer.writelines(chunks)
            return
        # The file appears only once it is whole.
        with TemporaryDirectory(dir=file.parent) as folder:
            with (part := Path(folder, "part")).open("wb") as out:
                out.writelines(chunks)
            part.rename(file)
    say(f"Wrote {file}.")


def months(as_json: AsJson = False, data: Data = None) -> None:
    """Newest first. TOTAL is sales less credits, and RECEIVED is what came for invoices."""
    with connect(data) as client:
        found = client.months()
    if as_json:
        return say_json({"months": found})
    columns = ("currency", "entries", "total", "tax", "received")
    rows = (
        [each["month"], each["state"], each["closes_on"], *(sums.get(name) for name in columns)]
        for each in found
        for sums in [dict(sums) for sums in each["sums"]] or [{}]
    )
    return say_table(["MONTH", "STATE", "CLOSES ON", *map(str.upper, columns)], rows)


def close_month(month: Annotated[str, Argument(metavar="YYYY-MM")], data: Data = None) -> None:
    """Every month before it closes too, and none can be opened again."""
    days_of(month)
    with connect(data) as client:
        client.close_month(month)
    say(f"The books are closed up to the end of {month}.")


def reconcile(
    days: Annotated[
        int | None, Option(min=0, help="Ask the provider only about payments this recent.")
    ] = None,
    as_json: AsJson = False,
    data: Data = None,
) -> None:
    """It changes nothing, and is safe while orders flow. The status is 1 if anything disagrees."""
    with connect(data) as client:
        client.timeout_seconds = RECONCILE_SECONDS
        findings = client.reconcile(provider_days=days)
    if as_json:
        say_json({"findings": findings})
    elif findings:
        rows = ([f["ledger"], f["subject"], f["message"]] for f in findings)
        say_table(["LEDGER", "OF", "DISAGREEMENT"], rows)
    else:
        say("Orders, stock, payments and the provider agree.")
    raise Exit(1 if findings else 0)


def parse_day(text: str | None) -> date | None:
    try:
        return date.fromisoformat(text) if text else None
    except ValueError:
        raise Invalid("bad_option", f"Write a day like 2026-03-31, not {text!r}.") from None
