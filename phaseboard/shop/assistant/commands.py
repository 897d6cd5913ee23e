"""Commands for the shop's uses of a model."""

import hashlib
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from phaseboard import Invalid, NotFound
from phaseboard.ext.commands import AsJson, Data, connect, say, say_json, say_table

WAIT = {"wait": 300}


class Method(StrEnum):
    invoice = "invoice"
    prepaid = "prepaid"


def draft(
    file: Annotated[Path, Argument(help="Text, or an email saved as .eml. - reads the input.")],
    payment: Annotated[Method, Option(help="How the order is paid.")],
    customer: Annotated[str | None, Option(metavar="ID", help="Whose order it is.")] = None,
    currency: Annotated[str | None, Option(help="Look only at products priced in this.")] = None,
    id: Annotated[str | None, Option(help="The draft's id. [default: from the content]")] = None,
    email: Annotated[bool, Option("--email", help="It is an email, whatever its name.")] = False,
    as_json: AsJson = False,
    data: Data = None,
) -> None:
    """The same message again gives the same draft. Confirm it with `phaseboard approve ID`."""
    from phaseboard.shop.assistant import mail

    with sys.stdin.buffer if str(file) == "-" else file.open("rb") as source:
        raw = source.read(mail.MAX_MESSAGE_BYTES + 1)
    is_email = email or file.suffix.lower() == ".eml"
    body: dict[str, Any] = mail.read_email(raw) if is_email else {"text": mail.read_text(raw)}
    if customer:
        body["customer"] = body.get("customer", {}) | {"id": customer}
    # An email's headers tell this week's order from last week's in the same words.
    content = raw if is_email else body["text"].encode()
    body["id"] = id or hashlib.sha256(content + (customer or "").encode()).hexdigest()[:12]
    body |= {"payment": {"method": payment.value}, "currency": currency}
    with connect(data) as client:
        made = client.request("POST", "/v1/drafts", body, params=WAIT, idempotent=True)
    if as_json:
        say_json(made)
        return
    say_table(["SKU", "QUANTITY"], ([x["sku"], x["quantity"]] for x in made["lines"] or ()))
    for doubt in made["doubts"]:
        say(doubt)
    if made["order_id"]:
        say(f"This is the order {made['order_id']}.")
    elif made["waiting_on"] == "approval":
        say(f"Confirm it with `phaseboard approve {made['id']}`, or `reject` it.")
    else:
        say(f"The draft {made['id']} is {made['status']} in '{made['current_phase']}'.")


def ask(
    order: Annotated[str, Argument(metavar="ID", help="The order's id.")],
    question: Annotated[str, Argument(help="The customer's question.")],
    customer: Annotated[str | None, Option(metavar="ID", help="Only if it is theirs.")] = None,
    data: Data = None,
) -> None:
    body = {"order_id": order, "text": question, "customer": customer and {"id": customer}}
    with connect(data) as client:
        asked = client.request("POST", "/v1/questions", body, params=WAIT)
    if asked["current_phase"] == "unknown_order":
        raise NotFound("unknown_case", asked["answer"])
    if asked["answer"] is None:
        raise Invalid("no_answer", f"The question {asked['id']} is still {asked['status']}.")
    say(asked["answer"])
