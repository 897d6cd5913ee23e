"""Commands that export and reconcile the books."""

import sys
from datetime import date
from enum import StrEnum
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Literal

from typer import Argument, Exit, Option

from phaseboard import Invalid
from phaseboard.ext.commands import (
    AsJson,
    Data,
    connect,
    say,
    say_json,
    say_table,
)

Day = Annotated[str | None, Option(metavar="YYYY-MM-DD", help="That day counts too.")]

RECONCILE_SECONDS = 6 * 3600  # it asks the provider about every payment


class Format(StrEnum):
    csv = "csv"
    jsonl = "jsonl"


Form = Annotated[Format | None, Option(help="[default: csv, or jsonl for a FILE that ends so]")]
Out = Annotated[Path | None, Argument(metavar="[FILE]", help="A new file. [default: stdout]")]


def export_orders(
    file: Out = None, since: Day = None, until: Day = None, format: Form = None, data: Data = None
) -> None:
    """One row an order, whatever became of it, by the day on which it was placed."""
    _export("orders", file, format, data, since=_day(since), until=_day(until))


def export_payments(
    file: Out = None, since: Day = None, until: Day = None, format: Form = None, data: Data = None
) -> None:
    """One row a sale, credit or reversal, by the day on which it was booked. The rows add up."""
    _export("payments", file, format, data, since=_day(since), until=_day(until))


def export_stock(file: Out = None, format: Form = None, data: Data = None) -> None:
    """Correct its on_hand and load it with `phaseboard import products` to take stock."""
    _export("stock", file, format, data)


def _export(
    kind: Literal["orders", "payments", "stock"],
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


def _day(text: str | None) -> date | None:
    try:
        return date.fromisoformat(text) if text else None
    except ValueError:
        raise Invalid("bad_option", f"Write a day like 2026-03-31, not {text!r}.") from None
