"""The operator's switches, and the tokens that people sign in with."""

from phaseboard.api.tokens import NewToken
from phaseboard.dashboard import overview
from phaseboard.dashboard.site import Done, Pages, View, Visit
from phaseboard.engine import controls as switches
from phaseboard.engine import tokens
from phaseboard.engine.access import ADMINISTER, Caller

pages = Pages()


@pages.get("/controls")
async def show_controls(visit: Visit) -> View:
    return View("controls.html", {"frame": await overview.read(visit.engine)})


@pages.post("/controls/phase", ADMINISTER)
async def pause(visit: Visit) -> Done:
    name, on = visit.given("name"), visit.given("on") == "1"
    await switches.set_control(visit.engine, visit.caller, "paused", name, on)
    return Done(f"{'Paused' if on else 'Resumed'} {name}.")


@pages.post("/controls/tool", ADMINISTER)
async def switch_off(visit: Visit) -> Done:
    name, on = visit.given("name"), visit.given("on") == "1"
    await switches.set_control(visit.engine, visit.caller, "tools_off", name, on)
    return Done(f"Switched {name} {'off' if on else 'on'}.")


@pages.get("/people", ADMINISTER)
async def people(visit: Visit, made: tuple[str, str] | None = None) -> View:
    return View(
        "people.html",
        {"tokens": await tokens.list_tokens(visit.engine, visit.caller), "made": made},
    )


@pages.post("/people", ADMINISTER)
async def add_person(visit: Visit) -> View:
    new = NewToken.model_validate({name: visit.given(name) for name in ("name", "role")})
    made = await tokens.create_token(visit.engine, visit.caller, Caller(new.name, new.role))
    return await people(visit, (new.name, made["token"]))


@pages.post("/people/revoke", ADMINISTER)
async def revoke(visit: Visit) -> Done:
    await tokens.revoke_token(visit.engine, visit.caller, visit.given("name"))
    return Done(f"Revoked the token of {visit.given('name')}.")
