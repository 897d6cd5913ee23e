"""Commands for the tokens that people, programs and agents sign in with."""

from typing import Annotated

from typer import Argument, Option

from phaseboard.cli.context import connect
from phaseboard.cli.options import AsJson, Data
from phaseboard.cli.output import say, say_json, say_table, warn

Name = Annotated[str, Argument(metavar="NAME", help="Who it is for. The audit log shows this.")]


def create(
    name: Name,
    role: Annotated[str, Option(help="viewer, submitter, warehouse, approver, admin or agent.")],
    agent: Annotated[str | None, Option(help="For the role agent: the one it acts as.")] = None,
    data: Data = None,
) -> None:
    """Prints the token alone, so that a script can capture it."""
    with connect(data) as client:
        say(client.create_token(name, role, agent=agent))
    warn("Keep it now: only its hash is stored, so it cannot be shown again.")


def list_tokens(as_json: AsJson = False, data: Data = None) -> None:
    with connect(data) as client:
        tokens = client.tokens()
    if as_json:
        say_json({"tokens": tokens})
    elif tokens:
        rows = ([t["name"], t["role"], t["agent"], t["created_at"]] for t in tokens)
        say_table(["NAME", "ROLE", "AGENT", "CREATED"], rows)
    else:
        say("There is no token but the admin's.")


def revoke(name: Name, data: Data = None) -> None:
    """Every API process refuses it within a second."""
    with connect(data) as client:
        client.revoke_token(name)
    say(f"Revoked {name}.")
