"""Commands that pause a phase or switch a tool off, and undo that."""

from typing import Annotated

from typer import Argument

from phaseboard.cli.context import connect
from phaseboard.cli.options import AsJson, Data, Phase
from phaseboard.cli.output import say, say_json, say_table
from phaseboard.client import Controls

Tool = Annotated[str, Argument(metavar="TOOL", help="The tool's name.")]


def controls(as_json: AsJson = False, data: Data = None) -> None:
    with connect(data) as client:
        (say_json if as_json else _show)(client.controls())


def pause(phase: Phase, data: Data = None) -> None:
    """Turns under way finish. Cases go on arriving, and deadlines go on running."""
    with connect(data) as client:
        _show(client.pause(phase))


def resume(phase: Phase, data: Data = None) -> None:
    with connect(data) as client:
        _show(client.resume(phase))


def tool_off(tool: Tool, data: Data = None) -> None:
    """A case that calls it waits, and uses up no attempt."""
    with connect(data) as client:
        _show(client.switch_tool(tool, on=False))


def tool_on(tool: Tool, data: Data = None) -> None:
    """The cases that waited for it go on within 30 seconds."""
    with connect(data) as client:
        _show(client.switch_tool(tool, on=True))


def _show(controls: Controls) -> None:
    rows = [[name, "paused", by] for name, by in controls["paused"].items()]
    rows += [[name, "off", by] for name, by in controls["tools_off"].items()]
    if rows:
        say_table(["NAME", "STATE", "BY"], rows)
    else:
        say("No phase is paused, and no tool is off.")
