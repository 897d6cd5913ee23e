"""The operator's switches, and the tokens that people sign in with."""

from phaseboard.api.tokens import NewToken
from phaseboard.client.answers import CreatedToken
from phaseboard.dashboard.overview import read_overview
from phaseboard.dashboard.site import Done, Pages, View, Visit
from phaseboard.engine import controls, tokens
from phaseboard.engine.access import Caller

pages = Pages()


@pages.get("/controls", controls.list_controls)
async def show_controls(visit: Visit) -> View:
    return View("controls.html", {"overview": await read_overview(visit)})


@pages.post("/controls/phase", controls.set_control)
async def pause(visit: Visit) -> Done:
    name, on = visit.given("name"), visit.given("on") == "1"
    await controls.set_control(visit.engine, visit.caller, "paused", name, on)
    return Done(f"{'Paused' if on else 'Resumed'} {name}.")


@pages.post("/controls/tool", controls.set_control)
async def switch_off(visit: Visit) -> Done:
    name, on = visit.given("name"), visit.given("on") == "1"
    await controls.set_control(visit.engine, visit.caller, "tools_off", name, on)
    return Done(f"Switched {name} {'off' if on else 'on'}.")


@pages.get("/people", tokens.list_tokens)
async def people(visit: Visit, made: CreatedToken | None = None) -> View:
    return View(
        "people.html",
        {"tokens": await tokens.list_tokens(visit.engine, visit.caller), "made": made},
    )


@pages.post("/people", tokens.create_token)
async def add_person(visit: Visit) -> View:
    new = NewToken.model_validate({name: visit.given(name) for name in ("name", "role")})
    made = await tokens.create_token(visit.engine, visit.caller, Caller(new.name, new.role))
    return await people(visit, made)


@pages.post("/people/revoke", tokens.revoke_token)
async def revoke(visit: Visit) -> Done:
    await tokens.revoke_token(visit.engine, visit.caller, visit.given("name"))
    return Done(f"Revoked the token of {visit.given('name')}.")
