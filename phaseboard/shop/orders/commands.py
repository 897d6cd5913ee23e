"""Commands that correct orders, give money back and close the books."""

import sys
from collections.abc import Mapping
from datetime import date
from enum import StrEnum
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any, Literal

from typer import Argument, Exit, Option

from phaseboard.cli.cases import Id
from phaseboard.cli.context import connect
from phaseboard.cli.options import AsJson, Data
from phaseboard.cli.output import count, say, say_json, say_table
from phaseboard.contracts.errors import Invalid
from phaseboard.shop.fulfillment.commands import Lines, Once, listed, parse

Text = Annotated[str | None, Option(metavar="TEXT")]
Money = Annotated[str | None, Option(metavar="AMOUNT")]
Day = Annotated[str | None, Option(metavar="YYYY-MM-DD", help="That day counts too.")]

RECONCILE_SECONDS = 6 * 3600  # it asks the provider about every payment


class Format(StrEnum):
    csv = "csv"
    jsonl = "jsonl"


Form = Annotated[Format | None, Option(help="[default: csv, or jsonl for a FILE that ends so]")]
Out = Annotated[Path | None, Argument(metavar="[FILE]", help="A new file. [default: stdout]")]


def address(
    id: Id,
    name: Text = None,
    line1: Text = None,
    line2: Text = None,
    city: Text = None,
    region: Text = None,
    postal_code: Text = None,
    country: Text = None,
    data: Data = None,
) -> None:
    """Parts that you leave out stay as they are. An empty one, like --line2 "", is removed."""
    parts = {k: v for k, v in locals().items() if k not in ("id", "data") and v is not None}
    with connect(data) as client:
        now = client.order_detail(id)["ship_to"] or {}
        if parts:
            now = client.correct_address(id, now | parts)
    say(f"{id} ships to: {', '.join(now.values()) or 'no address'}")


def paid(id: Id, data: Data = None) -> None:
    with connect(data) as client:
        client.mark_paid(id)
    say(f"{id} is marked as paid.")


def revise(
    id: Id,
    lines: Annotated[list[str], Argument(metavar="SKU=QUANTITY[@PRICE]...")],
    new_id: Annotated[
        str | None, Option("--id", metavar="NEW", help="The new order's. [default: ID-r]")
    ] = None,
    discount: Money = None,
    shipping: Money = None,
    tax: Money = None,
    token: Annotated[str | None, Option(help="A new card token to charge.")] = None,
    data: Data = None,
) -> None:
    """List all the lines that the order should have. The old order is cancelled and refunded."""
    changes: dict[str, Any] = {"discount": discount, "shipping": shipping, "tax": tax}
    changes["payment"] = token and {"method": "card", "token": token}
    with connect(data) as client:
        order = client.revise(id, parse(lines) or [], id=new_id or f"{id}-r", **changes)
    say(f"{order['id']} replaces {id}.")


def retry_all(
    reason: Annotated[str, Argument(metavar="REASON", help="A code, such as out_of_stock.")],
    data: Data = None,
) -> None:
    with connect(data) as client:
        say(f"Retrying {count(len(client.retry_all(reason)), 'order')}.")


def refund(
    id: Id,
    name: Once,
    lines: Lines = None,
    amount: Money = None,
    reason: Text = None,
    data: Data = None,
) -> None:
    """Give an --amount, or lines to refund what the customer paid for those."""
    with connect(data) as client:
        _say_credit(client.refund(id, amount, id=name, lines=parse(lines), reason=reason))


def take_return(
    id: Id,
    name: Once,
    lines: Lines = None,
    restock: Annotated[bool, Option("--restock", help="Put the goods back on sale.")] = False,
    refund: Annotated[bool, Option(help="Give back what the goods cost.")] = True,
    reason: Text = None,
    data: Data = None,
) -> None:
    """With no lines, all that has shipped is back."""
    with connect(data) as client:
        _say_credit(
            client.take_return(
                id, parse(lines), id=name, restock=restock, refund=refund, reason=reason
            )
        )


def cancel_rest(id: Id, name: Once = "rest", reason: Text = None, data: Data = None) -> None:
    """Its stock is freed, and what it cost is refunded."""
    with connect(data) as client:
        _say_credit(client.cancel_rest(id, id=name, reason=reason))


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
        columns = ("ledger", "subject", "message")
        say_table(["LEDGER", "OF", "DISAGREEMENT"], ([f[c] for c in columns] for f in findings))
    else:
        say("Orders, stock, payments and the provider agree.")
    raise Exit(1 if findings else 0)


def _day(text: str | None) -> date | None:
    try:
        return date.fromisoformat(text) if text else None
    except ValueError:
        raise Invalid("bad_option", f"Write a day like 2026-03-31, not {text!r}.") from None


def _say_credit(credit: Mapping[str, Any]) -> None:
    goods = f" for {listed(credit['lines'])}" if credit["lines"] else ""
    amount = f"{credit['amount']} {credit['currency']}"
    say(f"{credit['workflow']} {credit['case_id']}: {amount}{goods}, {credit['state']}.")
