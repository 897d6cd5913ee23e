"""The operator's switches, and the tokens that people sign in with."""

from phaseboard.api.access import ADMINISTER
from phaseboard.api.approvals import NewToken, tokens_of
from phaseboard.dashboard import overview
from phaseboard.dashboard.site import Done, Pages, View, Visit
from phaseboard.engine import controls as switches
from phaseboard.engine.tokens import Caller

pages = Pages()


@pages.get("/controls")
async def show_controls(visit: Visit) -> View:
    return View("controls.html", {"frame": await overview.read(visit.engine)})


@pages.post("/controls/phase", ADMINISTER)
async def pause(visit: Visit) -> Done:
    name, on = visit.given("name"), visit.given("on") == "1"
    await switches.throw(visit.engine, "paused", name, on, visit.caller.name)
    return Done(f"{'Paused' if on else 'Resumed'} {name}.")


@pages.post("/controls/tool", ADMINISTER)
async def switch_off(visit: Visit) -> Done:
    name, on = visit.given("name"), visit.given("on") == "1"
    await switches.throw(visit.engine, "tools_off", name, on, visit.caller.name)
    return Done(f"Switched {name} {'off' if on else 'on'}.")


@pages.get("/people", ADMINISTER)
async def people(visit: Visit, made: tuple[str, str] | None = None) -> View:
    return View("people.html", {"tokens": await tokens_of(visit.request).listed(), "made": made})


@pages.post("/people", ADMINISTER)
async def add_person(visit: Visit) -> View:
    new = NewToken.model_validate({name: visit.given(name) for name in ("name", "role")})
    token = await tokens_of(visit.request).create(Caller(new.name, new.role), visit.caller.name)
    return await people(visit, (new.name, token))


@pages.post("/people/revoke", ADMINISTER)
async def revoke(visit: Visit) -> Done:
    await tokens_of(visit.request).revoke(visit.given("name"), visit.caller.name)
    return Done(f"Revoked the token of {visit.given('name')}.")
