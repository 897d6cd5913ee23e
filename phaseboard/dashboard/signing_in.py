"""Signing in with a token or with the link that `up` prints, and signing out."""

from starlette.responses import RedirectResponse, Response

from phaseboard.api.tokens import tokens_of
from phaseboard.dashboard import links, sessions
from phaseboard.dashboard.formats import url
from phaseboard.dashboard.serving import local
from phaseboard.dashboard.site import Pages, View, Visit
from phaseboard.engine.access import READ
from phaseboard.engine.tokens import digest_of

pages = Pages()


@pages.get("/sign-in", None)
async def ask(visit: Visit) -> View | Response:
    request, admin_token = visit.request, visit.site.settings.token
    link, used, to = visit.asked("link"), visit.asked("used"), visit.asked("next")
    fresh = links.is_fresh(link, admin_token)
    if fresh and not await sessions.link_is_spent(request, links.name_of(link)):
        # It is spent only when its cookie comes back, which a link preview's does not.
        return await _admit(visit, admin_token, url("sign-in", used=link, next=to))
    if await sessions.caller(request):
        if links.is_fresh(used, admin_token):
            await sessions.spend_link(request, links.name_of(used))
        return RedirectResponse(local(to), 303)
    gone = "This link has been used or has expired. Sign in with a token."
    return _form(gone) if link else _form(None, 200)


@pages.post("/sign-in", None)
async def sign_in(visit: Visit) -> View | Response:
    token = visit.given("token")
    caller = await tokens_of(visit.request).caller(digest_of(token))
    if caller is None:
        return _form("That token is not known here. It may have been revoked.")
    if not READ.allows(caller):
        return _form("That token is an agent's, and opens no pages.", 403)
    return await _admit(visit, token, visit.asked("next"))


@pages.post("/sign-out", None)
async def sign_out(visit: Visit) -> Response:
    response = RedirectResponse("/sign-in", 303)
    await sessions.end(visit.request, response)
    return response


async def _admit(visit: Visit, token: str, to: str) -> Response:
    response = RedirectResponse(local(to), 303)
    await sessions.begin(visit.request, response, token)
    return response


def _form(problem: str | None, status: int = 401) -> View:
    return View("sign_in.html", {"problem": problem}, status)
