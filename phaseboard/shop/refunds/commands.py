"""Commands that give money back and take goods back."""

from typing import Annotated

from typer import Option

from phaseboard.client import Credit
from phaseboard.ext.commands import Data, connect, say
from phaseboard.shop.options import Id, Lines, Money, Once, Text, describe_lines, parse_lines

Charges = Annotated[
    list[str] | None,
    Option("--charge", metavar="KIND", help="Such as shipping. May be repeated."),
]


def refund(
    id: Id,
    name: Once,
    lines: Lines = None,
    amount: Money = None,
    charges: Charges = None,
    reason: Text = None,
    data: Data = None,
) -> None:
    """Give an --amount, or lines and charges to refund what the customer paid for those."""
    with connect(data) as client:
        _say_credit(
            client.refund(
                id, amount, id=name, lines=parse_lines(lines), charges=charges, reason=reason
            )
        )


def take_return(
    id: Id,
    name: Once,
    lines: Lines = None,
    restock: Annotated[bool, Option("--restock", help="Put the goods back on sale.")] = False,
    refund: Annotated[bool, Option(help="Give back what the goods cost.")] = True,
    charges: Charges = None,
    reason: Text = None,
    data: Data = None,
) -> None:
    """With no lines, all that has shipped is back."""
    with connect(data) as client:
        _say_credit(
            client.take_return(
                id,
                parse_lines(lines),
                id=name,
                restock=restock,
                refund=refund,
                charges=charges,
                reason=reason,
            )
        )


def cancel_rest(id: Id, name: Once = "rest", reason: Text = None, data: Data = None) -> None:
    """Its stock is freed, and what it cost is refunded."""
    with connect(data) as client:
        _say_credit(client.cancel_rest(id, id=name, reason=reason))


def _say_credit(credit: Credit) -> None:
    goods = f" for {describe_lines(credit['lines'])}" if credit["lines"] else ""
    amount = f"{credit['amount']} {credit['currency']}"
    say(f"{credit['workflow']} {credit['case_id']}: {amount}{goods}, {credit['state']}.")
    if float(credit["gift_card"]):
        say(f"{credit['gift_card']} of it belongs on the customer's gift card. Put it back there.")
