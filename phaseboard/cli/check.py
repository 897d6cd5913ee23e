"""`phaseboard check`: whether tables, contracts, tools and agents agree."""

import warnings
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from phaseboard.cli.commands import declared_by_all
from phaseboard.cli.context import Setup
from phaseboard.cli.options import Apps, NoOrders
from phaseboard.cli.output import say
from phaseboard.cli.parts import check_parts
from phaseboard.contracts.changes import breaking_changes
from phaseboard.contracts.documents import read_contracts
from phaseboard.contracts.errors import Misconfigured
from phaseboard.contracts.plurals import counted

_FINDINGS = ("invalid_app", "invalid_tool", "invalid_rule", "invalid_contract")


def check(
    apps: Apps = None,
    no_orders: NoOrders = False,
    contracts: Annotated[
        Path | None, Option(metavar="PATH", help="Find drift from this contract file or folder.")
    ] = None,
    against: Annotated[
        Path | None, Option(metavar="PATH", help="Find breaking changes since this export.")
    ] = None,
) -> None:
    """Needs no server. Exits with 1 if it finds a problem or a breaking change."""
    earlier = read_contracts(against) if against else []
    setup = Setup.read(None, apps, no_orders, join=False)
    if contracts:
        setup.values["contracts"] = str(contracts)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*did not travel")  # they are among the notes
            app = setup.app
        declared_by_all(setup.settings)  # which refuses commands that clash
        check_parts(app)
    except Misconfigured as error:
        if error.code not in _FINDINGS:
            raise
        say(error.message)
        raise Exit(1) from None
    for note in app.notes():
        say(note)
    if changes := breaking_changes(earlier, app.export_contracts() if earlier else []):
        say("\n".join([f"{counted(len(changes), 'breaking change')} since {against}:", *changes]))
        raise Exit(1)
    agents = {assignment.agent for assignment in app.assignments.values()}
    sizes = f"{counted(len(app.tools), 'tool')}, {counted(len(agents), 'agent')}"
    say(f"No problems in {', '.join(app.tables)} ({sizes}).")
