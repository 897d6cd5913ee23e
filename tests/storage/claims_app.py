"""An App with tables of its own, at any version of its schema."""

import sqlalchemy as sa
from pydantic import BaseModel

from phaseboard import PARK, App, Final, Phase, Wait, Workflow
from phaseboard.ext.sql import Key, Schema, column


class Claim(BaseModel):
    customer: str = "c7"
    waits: bool = False


def create_claims(op):
    op.create_table("claims", column("id", Key, primary_key=True))


def add_note(op):
    op.add_column("claims", column("note", sa.Text, nullable=True))
    op.execute("UPDATE claims SET note = 'from before notes'")


def claims_app(*migrations, name="expenses"):
    phases = [Phase("filing", result=Claim, edges=["filed"], on_error=PARK), Final("filed")]
    labels = lambda claim: {"customer": claim.customer}  # noqa: E731
    app = App(Workflow("claim", input=Claim, phases=phases, labels=labels))

    @app.agent("filing")
    async def clerk(case, tools):
        if case.input.waits:
            raise Wait("receipt")
        return case.input

    app.add(Schema(name, migrations))
    return app
