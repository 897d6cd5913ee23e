"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Data = Annotated[
    Path | None, Option("--data", metavar="DIR", help="The data folder. [env: PHASEBOARD_DATA]")
]
Apps = Annotated[
    list[str] | None,
    Option(
        "--app",
        metavar="MODULE:ATTR",
        help="An App of your own, or a function that makes one. May be repeated."
        " [env: PHASEBOARD_APP]",
    ),
]
NoOrders = Annotated[bool, Option("--no-orders", help="Leave out the built-in App.")]
Host = Annotated[str, Option(help="The address to listen on.")]
Port = Annotated[int, Option(min=0, max=65535, help="The port to listen on. 0 takes a free one.")]
Workflow = Annotated[
    str | None, Option(metavar="NAME", help="The cases' workflow. [default: the main App's]")
]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
RepeatCalls = Annotated[
    bool, Option("--repeat-calls", help="Make again the calls of a failed run that stand.")
]
Phase = Annotated[str, Argument(metavar="PHASE", help="Its name, or WORKFLOW/PHASE.")]

DEFAULT_HOST = "127.0.0.1"
DEFAULT_PORT = 8000
