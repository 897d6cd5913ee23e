"""A complaint about a parcel is resolved within 24 hours, or else escalated.

Run with `phaseboard up --app examples.complaint.app:app --no-orders`.
"""

import json
from datetime import timedelta
from decimal import Decimal
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from phaseboard import (
    App,
    Call,
    Case,
    Edge,
    Final,
    Phase,
    State,
    Tools,
    Verdict,
    Wait,
    Workflow,
    tool,
)


class Complaint(BaseModel):
    parcel: str
    paid: Decimal = Field(gt=0)
    text: str


class Parcel(BaseModel):
    id: str


class Finding(BaseModel):
    status: Literal["lost", "late", "delivered"]


class File(BaseModel):
    notes: list[str] = []
    credit: Decimal = Decimal(0)


class Carrier:
    """The carrier's reports, as a file such as {"P1": "lost"}."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def report(self, parcel: str) -> str | None:
        reports = json.loads(self.path.read_bytes()) if self.path.exists() else {}
        return reports.get(parcel)


file = State(File())


@file.invariant
def credit_is_explained(state: File) -> Verdict:
    """A credit needs a note that says why."""
    return not state.credit or any(note.startswith("Credit: ") for note in state.notes)


@file.update
def add_note(state: File, note: str) -> None:
    state.notes.append(note)


@file.update
def grant(state: File, amount: Decimal, why: str) -> None:
    state.credit += amount
    state.notes.append(f"Credit: {why}")


@tool(read_only=True)
def trace(parcel: Parcel, call: Call[Parcel]) -> str | None:
    """What the carrier says became of a parcel, if it has answered."""
    return call.use(Carrier).report(parcel.id)


@trace.normalize
def lower_case(report: str | None) -> str | None:
    return report and report.strip().lower()


def is_our_fault(finding: Finding) -> bool:
    return finding.status != "delivered"


def credit_is_within_price(case: Case[Complaint, File]) -> Verdict:
    """Nobody is credited more than they paid."""
    return case.state.credit <= case.input.paid


complaint = Workflow(
    "complaint",
    input=Complaint,
    state=file,
    phases=[
        Phase("received", edges=["investigating"], on_error="escalated"),
        Phase(
            "investigating",
            tools=[trace],
            result=Finding,
            edges=[
                Edge("resolved", when=is_our_fault, after=[credit_is_within_price]),
                "escalated",
            ],
            deadline=timedelta(hours=24),
            on_error="escalated",
        ),
        Final("resolved"),
        Final("escalated"),
    ],
)

app = App(complaint)
app.provide(Carrier, lambda _: Carrier(Path("carrier.json")))

LATE_CREDIT = Decimal("5.00")


@app.agent("received")
def reception(case: Case[Complaint, File], tools: Tools) -> None:
    case.update(add_note, f"Received on {case.now:%Y-%m-%d}.")


@app.agent("investigating")
def investigator(case: Case[Complaint, File], tools: Tools) -> Finding:
    report = tools.call_sync(trace, Parcel(id=case.input.parcel))
    if report is None:
        raise Wait("carrier", seconds=3600)
    finding = Finding.model_validate({"status": report})
    if is_our_fault(finding):
        amount = case.input.paid if finding.status == "lost" else LATE_CREDIT
        case.update(grant, amount, f"the parcel was {finding.status}.")
    return finding
