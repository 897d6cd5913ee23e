"""A user's App with settings, a function that makes it, and commands."""

from typing import Annotated

import structlog
from pydantic import BaseModel, SecretStr

from phaseboard import PARK, App, Final, Phase, Workflow
from phaseboard.ext.commands import Command, Commands
from phaseboard.ext.settings import Settings, comma_list, from_text

COMMANDS = Commands(
    {
        "Expense claims": [
            Command("claims file", "claims_commands:file", "File a claim."),
            Command("claims limit", "claims_commands:limit", "Print the limit."),
            Command("claims crash", "claims_commands:crash", "Fail with a secret."),
            Command("claims lost", "claims_commands:lost", "Name no function."),
        ]
    },
    workflow="claim",
)


class ClaimSettings(Settings):
    approval_limit: int = 100  # one letter short of a setting of the shop's
    approvers: Annotated[list[str], from_text(comma_list)] = ()
    payroll_login: SecretStr = SecretStr("")  # its name does not say that it is secret


class Claim(BaseModel):
    amount: int


def make_app(settings: ClaimSettings) -> App:
    phases = [Phase("paying", result=Claim, edges=["paid"], on_error=PARK), Final("paid")]
    app = App(Workflow("claim", input=Claim, phases=phases))

    @app.agent("paying")
    async def clerk(case, tools):
        structlog.get_logger().info(f"paying as {settings.payroll_login.get_secret_value()}")
        return Claim(amount=min(case.input.amount, settings.approval_limit))

    return app
