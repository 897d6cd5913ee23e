"""`phaseboard graph`: a workflow as a Mermaid diagram."""

from typing import Annotated

from typer import Option

from phaseboard.cli.context import own_app
from phaseboard.cli.options import Apps
from phaseboard.cli.output import say, warn
from phaseboard.phases.graph import mermaid


def graph(
    apps: Apps = None,
    workflow: Annotated[str | None, Option(metavar="NAME", help="The workflow to draw.")] = None,
) -> None:
    """Draws the built-in App's workflow or, with --app, yours. Needs no server."""
    app = own_app(apps)
    first, *others = app.workflows
    say(mermaid(app.workflow(workflow or first)))
    if others and not workflow:
        warn(f"This is {first}. --workflow draws another: {', '.join(others)}.")
