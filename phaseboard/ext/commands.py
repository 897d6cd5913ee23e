"""An App's own commands: declaring them, reaching the server, and printing.

A command is a function whose parameters are its arguments and options, as Typer reads them:

    def total(as_json: AsJson = False, data: Data = None) -> None:
        with connect(data) as client:
            summary = client.summary("claim")
        say_json(summary) if as_json else say_table(["PHASE", "CLAIMS"], summary["phases"].items())

`Data` is the option --data, and `AsJson` is --json. NotFound and Conflict end a command with
status 1, and any other error with 2.
"""

from typing import TYPE_CHECKING

from phaseboard.cli.case_output import case_facts, say_calls, say_case, say_history
from phaseboard.cli.context import connect, read_settings
from phaseboard.cli.declarations import Command, Commands, Demo
from phaseboard.cli.output import progress_bar, say, say_json, say_table, warn
from phaseboard.contracts.plurals import counted

if TYPE_CHECKING:
    from phaseboard.cli.options import AsJson, Data, RepeatCalls
else:

    def __getattr__(name: str) -> object:
        # The options need Typer, which `phaseboard --help` has no time to load.
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from phaseboard.cli import options

        return getattr(options, name)

    def __dir__() -> list[str]:
        return __all__


__all__ = [
    "AsJson",
    "Command",
    "Commands",
    "Data",
    "Demo",
    "RepeatCalls",
    "case_facts",
    "connect",
    "counted",
    "progress_bar",
    "read_settings",
    "say",
    "say_calls",
    "say_case",
    "say_history",
    "say_json",
    "say_table",
    "warn",
]
