"""Routes that pause a phase or switch a tool off."""

from typing import Annotated

from fastapi import Request, Response

from phaseboard.api.access import allowed
from phaseboard.api.wire import JsonResponse, Routes, engine_of
from phaseboard.blackboard.controls import Switch
from phaseboard.client import answers
from phaseboard.engine import controls
from phaseboard.engine.access import Caller

router = Routes("operations")
SWITCH = "/controls/{switch}/{name:text}"
Operator = Annotated[Caller, allowed(controls.set_control)]


@router.get("/controls", response_model=answers.Controls)
async def list_controls(
    request: Request, caller: Annotated[Caller, allowed(controls.list_controls)]
) -> Response:
    """The phases that are paused and the tools that are off, each with who did it."""
    return JsonResponse(await controls.list_controls(engine_of(request), caller))


@router.put(SWITCH, response_model=answers.Controls)
async def set_control(request: Request, caller: Operator, switch: Switch, name: str) -> Response:
    """Pause a phase, or switch a tool off."""
    return JsonResponse(await controls.set_control(engine_of(request), caller, switch, name, True))


@router.delete(SWITCH, response_model=answers.Controls)
async def lift_control(request: Request, caller: Operator, switch: Switch, name: str) -> Response:
    """Resume a phase, or switch a tool on."""
    return JsonResponse(await controls.set_control(engine_of(request), caller, switch, name, False))
