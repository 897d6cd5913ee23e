"""Payouts through a bank that fails on request, which park in each way that needs an approver."""

from pydantic import BaseModel

from phaseboard import App, Final, Phase, Undo, Workflow, tool
from phaseboard.blackboard import discrepancies


class Payout(BaseModel):
    # "timeout": the bank's first two answers are lost. "undo": the agent gives up after paying.
    # "fickle": it fails after paying, and then pays under another reference. "fail": the next does.
    trouble: str = ""
    reference: str = "A"
    cents: int = 2500


class Receipt(BaseModel):
    number: str


def payout_app():
    """The App, and the key of each try that reached its bank."""
    tries = []

    @tool(key=["reference"])
    async def pay(payout: Payout, call) -> Receipt:
        tries.append(call.key)
        if payout.trouble == "timeout" and tries.count(call.key) <= 2:
            raise ConnectionError("The bank hung up.")
        return Receipt(number=f"R{len(tries)}")

    paying = Phase(
        "paying", tools=[pay], result=Receipt, edges=["booking"], undo="dropped", on_error="failed"
    )
    booking = Phase("booking", edges=["paid"], on_error="failed", attempts=1)
    ends = [Final("paid"), Final("dropped"), Final("failed", failed=True)]
    app = App(Workflow("payout", input=Payout, phases=[paying, booking, *ends]))

    @app.agent("paying")
    async def payer(case, tools):
        trouble, first = case.input.trouble, not any(f"/{case.id}/" in key for key in tries)
        reference = "B" if trouble == "fickle" and not first else "A"
        receipt = await tools.call(pay, Payout(trouble=trouble, reference=reference))
        if trouble == "undo":
            raise Undo("too_late", "The claim was withdrawn.")
        if trouble == "fickle" and first:
            raise ValueError("The agent lost its place.")
        return receipt

    @app.agent("booking")
    async def booker(case, tools):
        if case.input.trouble == "fail":
            raise ValueError("The books are closed.")

    return app, tries


def add_discrepancy(case):
    """As when a worker that was taken for dead reports a payment."""
    key = case.read().key

    def add(conn, outbox):
        call = f"{key}/1/paying/1/pay"
        outbox.note(
            key, "late worker", discrepancies.add(conn, key, call, "pay", "happened", outbox.now_ms)
        )

    case.board.wait(case.board.engine.write(add))
