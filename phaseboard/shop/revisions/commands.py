"""The command that revises an order."""

import sys
from itertools import count
from typing import Annotated, Any

from typer import Argument, Exit, Option, confirm

from phaseboard import Conflict
from phaseboard.client import RevisionPlan
from phaseboard.ext.commands import Data, connect, say
from phaseboard.shop.options import Id, Money, parse_lines

SETTLE_SECONDS = 10


def revise(
    id: Id,
    lines: Annotated[list[str], Argument(metavar="SKU=QUANTITY[@PRICE]...")],
    new_id: Annotated[
        str | None, Option("--id", metavar="NEW", help="The new order's. [default: ID-r, ID-r2…]")
    ] = None,
    discount: Money = None,
    shipping: Money = None,
    tax: Money = None,
    token: Annotated[str | None, Option(help="A card token, to charge what is due.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only show the new total.")] = False,
    yes: Annotated[bool, Option("--yes", help="On a terminal, do not ask first.")] = False,
    data: Data = None,
) -> None:
    """List all the lines that the order should have. Only the difference is charged or refunded."""
    wanted = parse_lines(lines) or []
    changes: dict[str, Any] = {"discount": discount, "shipping": shipping, "tax": tax}
    changes["payment"] = {"method": "card", "token": token} if token else None
    with connect(data) as client:
        for number in count(1):
            free_id = new_id or f"{id}-r{number if number > 1 else ''}"
            try:
                plan = client.preview_revision(id, wanted, id=free_id, **changes)
                break
            except Conflict as conflict:
                if conflict.code == "already_revised":
                    return say(conflict.message)
                if new_id or conflict.code != "id_taken":
                    raise
        new_id = plan["id"]
        say(_describe(plan))
        if dry_run or not (yes or not sys.stdin.isatty() or confirm(f"Replace {id}?")):
            return None
        order = client.revise(
            id, wanted, id=new_id, total=plan["total"], wait=SETTLE_SECONDS, **changes
        )
        if order["waiting_on"] == "credit":  # which usually takes a moment
            *_, credit = (c for c in client.order_detail(id)["credits"] if c["kind"] == "revision")
            client.case(credit["workflow"], credit["case_id"], wait=SETTLE_SECONDS)
            order = client.order(new_id, wait=SETTLE_SECONDS)
    if plan["difference"] is None or order["current_phase"] in ("fulfillment", "confirmation"):
        return say(f"{new_id} replaces {id}.")
    why = order["reason"]["message"] if order["reason"] else f"It waits on {order['waiting_on']}."
    if order["status"] == "done":
        say(f"{id} stays as it is. {why}")
        raise Exit(1)
    return say(f"{id} is on hold until {new_id} can replace it. {why}")


def _describe(plan: RevisionPlan) -> str:
    currency, difference, gift = plan["currency"], plan["difference"], plan["gift_card_back"]
    said = f"The new total is {plan['total']} {currency}"
    said += f", and was {plan['was']}." if plan["was"] else "."
    if difference is None:
        return said
    if not float(difference):
        said += " No money moves."
    elif float(difference) > 0:
        said += f" {difference} is due on top."
    else:
        invoiced = plan["method"] == "invoice" and not float(gift)
        said += f" {difference.lstrip('-')} {'comes off the invoice' if invoiced else 'goes back'}."
    if float(gift):
        said += f" {gift} belongs on the customer's gift card. Put it back there."
    return said
