"""Operators' controls, by the names of an App's phases and tools."""

from phaseboard.blackboard import controls
from phaseboard.client.answers import Controls
from phaseboard.contracts.errors import Invalid, NotFound
from phaseboard.engine.access import ADMINISTER, READ, Caller, operation
from phaseboard.engine.app import App
from phaseboard.engine.engine import Engine


def find_phase(app: App, name: str) -> str:
    """The "workflow/phase" that `name` means. A phase's own name will do, if it is the only one."""
    known = sorted({f"{w.name}/{phase}" for w in app.tables.values() for phase in w.steps})
    found = [each for each in known if name in (each, each.partition("/")[2])]
    if not found:
        message = f"No agent works in a phase {name!r}. There are: {', '.join(known)}."
        raise NotFound("unknown_phase", message)
    if len(found) > 1:
        raise Invalid("ambiguous_phase", f"Name one of: {', '.join(found)}.")
    return found[0]


@operation(READ)
async def list_controls(engine: Engine, caller: Caller) -> Controls:
    stored = await engine.read(controls.read)
    return {"paused": stored.paused, "tools_off": stored.tools_off}


@operation(ADMINISTER)
async def set_control(
    engine: Engine, caller: Caller, switch: controls.Switch, name: str, on: bool
) -> Controls:
    """Returns all the controls as they then stand."""
    app = engine.app
    # A switch outlives what it names, and must still be undone then.
    if name not in (await list_controls(engine, caller))[switch]:
        if switch == "paused":
            name = find_phase(app, name)
        elif name not in app.tools:
            known = ", ".join(sorted(app.tools))
            raise NotFound("unknown_tool", f"There is no tool {name!r}. There are: {known}.")
    await controls.set_switch(engine.board, switch, name, on, caller.name)
    return await list_controls(engine, caller)
