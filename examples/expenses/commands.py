"""Payouts on the command line."""

from phaseboard.ext.commands import Data, connect, say, say_table


def due(data: Data = None) -> None:
    with connect(data) as client:
        claims = client.pages("/v1/payouts/due", "claims")
        say_table(["CLAIM", "CENTS"], ([claim["id"], claim["cents"]] for claim in claims))


def pay(id: str, data: Data = None) -> None:
    """ID is your name for this payout. The same name acts only once."""
    with connect(data) as client:
        answer = client.request("POST", "/v1/payouts", {"id": id}, idempotent=True)
    say(f"Payout {id} has started." if answer["started"] else f"There has been a payout {id}.")
