"""Routes that pause a phase or switch a tool off."""

from fastapi import Request, Response

from phaseboard.api import wire
from phaseboard.api.access import Admin, Reader
from phaseboard.api.wire import Json, engine_of
from phaseboard.blackboard import controls
from phaseboard.engine import controls as switches

router = wire.router("operations")
SWITCH = "/controls/{switch}/{name:text}"


@router.get("/controls")
async def list_controls(request: Request, _: Reader) -> Response:
    """The phases that are paused and the tools that are off, each with who did it."""
    return Json(await engine_of(request).database.read(controls.read))


@router.put(SWITCH)
async def set_control(
    request: Request, caller: Admin, switch: controls.Switch, name: str
) -> Response:
    """Pause a phase, or switch a tool off."""
    return Json(await switches.throw(engine_of(request), switch, name, True, caller.name))


@router.delete(SWITCH)
async def lift_control(
    request: Request, caller: Admin, switch: controls.Switch, name: str
) -> Response:
    """Resume a phase, or switch a tool on."""
    return Json(await switches.throw(engine_of(request), switch, name, False, caller.name))
