"""A small workflow whose first two phases are left to two remote agents."""

import asyncio
from dataclasses import dataclass, field
from datetime import timedelta

from pydantic import BaseModel

from phaseboard import PARK, App, Call, Edge, Final, Phase, State, Workflow, backed_by, tool


class Complaint(BaseModel):
    order: str


class Refund(BaseModel):
    order: str
    cents: int


class Note(BaseModel):
    text: str


class Notes(BaseModel):
    texts: list[str] = []


@dataclass
class Books:
    paid: dict = field(default_factory=lambda: {"small": 500, "large": 90_000})
    refunds: list = field(default_factory=list)
    notes: list = field(default_factory=list)
    entered: asyncio.Event = field(default_factory=asyncio.Event)
    hold: asyncio.Event | None = None


NOTES = State(Notes())


@NOTES.update
def add_note(state: Notes, text: str) -> None:
    state.texts.append(text)


@tool(read_only=True)
def look_up(complaint: Complaint, call: Call) -> Refund:
    """What was paid for an order."""
    return Refund(order=complaint.order, cents=call.use(Books).paid[complaint.order])


@tool
async def refund(wanted: Refund, call: Call) -> Refund:
    books = call.use(Books)
    books.entered.set()
    if books.hold:
        await books.hold.wait()
    books.refunds.append(wanted.cents)
    return wanted


@refund.check_gate
def what_was_paid(wanted: Refund, call: Call):
    order = call.case.input.order
    return {"order": order, "cents": call.use(Books).paid[order]}


@refund.authority_gate
def small_enough(wanted: Refund):
    return wanted.cents <= 10_000 or "It is above 100.00."


@tool(local=True)
async def note(given: Note, call: Call) -> None:
    await asyncio.sleep(0)
    call.use(Books).notes.append(given.text)
    call.case.update(add_note, given.text)


@tool
def send_mail(given: Note) -> None:
    pass


WORKFLOW = Workflow(
    "refund",
    input=Complaint,
    state=NOTES,
    signals=["photo"],
    phases=[
        Phase(
            "deciding",
            tools=[look_up, refund, note],
            result=Refund,
            edges=[Edge("telling", after=[backed_by(refund)])],
            undo="dropped",
            on_error=PARK,
            timeout=timedelta(minutes=5),
        ),
        Phase("telling", tools=[send_mail], edges=["closed"], on_error=PARK),
        Final("closed"),
        Final("dropped"),
    ],
)


def refund_app(books, decider=None):
    app = App(WORKFLOW)
    app.provide(Books, lambda _: books)
    if decider:
        app.agent("deciding", name="decider")(decider)
    else:
        app.remote_agent("deciding", name="decider")
    app.remote_agent("telling", name="mailer")
    return app
