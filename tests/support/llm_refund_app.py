"""A refund desk: the smallest workflow with a read, a write and all three gates."""

from dataclasses import dataclass, field

from pydantic import BaseModel

from phaseboard import PARK, App, Call, Final, Gateway, ModelAgent, Phase, Prompt, Workflow, tool

PROMPT = Prompt(name="refund", version=3, instructions="Refund what is owed.")


@dataclass
class Books:
    owed: int = 40
    paid: list = field(default_factory=list)


class Claim(BaseModel):
    customer: str = "c1"
    text: str = "Refund me."
    email: str | None = None


class Nothing(BaseModel):
    pass


class Refund(BaseModel):
    amount: int
    to: str = ""


@tool(read_only=True)
async def read_owed(_: Nothing, call: Call) -> Refund:
    return Refund(amount=call.use(Books).owed)


@tool(idempotent=True)
async def pay(refund: Refund, call: Call) -> Refund:
    if (call.key, refund) not in (paid := call.use(Books).paid):
        paid.append((call.key, refund))
    return refund


@pay.check_gate
def as_owed(_, call):
    return {"amount": call.use(Books).owed}


@pay.authority_gate
def small(refund):
    return refund.amount <= 100


def desk(agent, *, owed=40, tools=(read_owed, pay), result=Refund, phases=("work",)):
    steps = [
        Phase(name, tools=tools, result=result, edges=[to], on_error=PARK, undo="undone")
        for name, to in zip(phases, [*phases[1:], "done"], strict=True)
    ]
    workflow = Workflow(
        "claim",
        input=Claim,
        labels=lambda claim: {"customer": [claim.customer]},
        phases=[*steps, Final("done"), Final("undone", failed=True)],
    )
    app, books = App(workflow), Books(owed)
    app.provide(Books, lambda _: books)
    for name in phases:
        app.agent(name)(agent)
    return app


def agent(script, *, kind=ModelAgent, cache=None, **options):
    return kind(Gateway(script.model, cache=cache), PROMPT, **options)


def paid(board):
    return [refund.amount for _, refund in board.use(Books).paid]


def refusals(case):
    return [event["code"] for event in case.events("refusal")]
