"""Run with `phaseboard up --app examples.expenses.app:expenses --no-orders`."""

from phaseboard import App
from phaseboard.ext.commands import Command, Commands

from .erasure import ClaimEraser
from .pages import ASSETS, LINK, pages
from .payouts import PAID_OUT, PAYOUT
from .routes import routes
from .tables import SCHEMA
from .workflow import CLAIM, ExpenseSettings, approve, pay


def expenses(settings: ExpenseSettings) -> App:
    app = App(CLAIM)
    app.agent("approving", name="clerk")(approve)
    app.agent("paying", name="clerk")(pay)
    app.provide(ExpenseSettings, lambda _: settings)
    app.add(SCHEMA, routes, pages, ASSETS, LINK, PAYOUT, PAID_OUT, ClaimEraser())
    return app


COMMANDS = Commands(
    {
        "Expense claims": [
            Command("payout due", f"{__package__}.commands:due", "List the claims that are due."),
            Command("payout start", f"{__package__}.commands:pay", "Pay every claim that is due."),
        ]
    },
    workflow="claim",
)
