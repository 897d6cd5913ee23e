"""What the handler of a page works with: how it is declared, its visit, and what it answers."""

import secrets
from collections.abc import Awaitable, Callable, Hashable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, TypeVar

import jinja2
from pydantic import ValidationError
from starlette.datastructures import FormData
from starlette.requests import Request
from starlette.responses import Response

from phaseboard.api.settings import ApiSettings
from phaseboard.contracts.errors import Error
from phaseboard.contracts.parts import Part
from phaseboard.dashboard.assets import StaticFiles
from phaseboard.dashboard.display import Displays
from phaseboard.dashboard.navigation import NavLink
from phaseboard.engine.access import READ, Caller, Operation, Permission
from phaseboard.engine.cases import reason_answer
from phaseboard.engine.engine import Engine

STRANGER = Caller("", "agent")  # a role that may do nothing here
MAX_FIELD_CHARACTERS = 400

Rule = Operation[..., Any] | Permission
Handler = Callable[..., Awaitable["View | Done | Response"]]
H = TypeVar("H", bound=Handler)


@dataclass
class View:
    """A page to show: `View("claims/list.html", {"claims": claims})`. See `Assets` for the file.

        {% extends "base.html" %}
        {% block title %}Claims{% endblock %}
        {% block main %}
        <header class="top"><h1>Claims</h1></header>
        <section class="card">{{ ui.case_table(claims) }}</section>
        {% endblock %}

    Templates are Jinja. They escape all data, and a name that is not defined is an error. An open
    page is updated as its data changes, unless its template has `{% set still = true %}`.

    Every template has these names. Give none of them, nor `shell`, another meaning:
        visit, now (in milliseconds), zone, static("logo.png"), url("claims", id, tab="paid"),
        and access.READ, SUBMIT, MANAGE, APPROVE and ADMINISTER, for `visit.may`.

    Filters: 1200|number, 3|counted("claim"), "on_hold"|words, case.amount|amount,
        1250|money("USD"), 90000|duration, case.key|case_url, now|moment (a datetime in `zone`).

    Macros, which a panel gets with `{% import "parts.html" as ui with context %}`:
        ui.case_table(rows)          rows from `search_cases`, each with its link and status
        ui.status(row)               the status of one, as a pill
        ui.facts(value)              any JSON, as names and values
        ui.when(at)                  a time, from milliseconds or ISO 8601
        ui.empty(heading, icon)      for a card with nothing in it. `{% call %}` adds a sentence.
        ui.pager(first, next)        links to those addresses, where given
        ui.options(values, chosen)   for a <select>
        ui.once()                    the hidden field behind `visit.form_id`

    Classes:
        card     with a <header>, and then a table or a `body`. Or add `padded`.
        table    cells may be `num`, `grow` (takes the spare width) or `wide` (hidden on a phone).
                 Give each row an id, and a live update keeps what is typed in it.
        form     `card padded narrow`, with <label>s in `fields`. A button may be `primary` or
                 `danger`, and asks first if it has `data-confirm="Sure?"`.
        text     `muted`, and `pill` or `banner` with `good`, `warn` or `bad`.
    """

    template: str
    context: Mapping[str, object] = field(default_factory=dict)
    status: int = 200


@dataclass
class Done:
    """A form has been dealt with. The visitor reads `notice` at `to`, or back where they were.

    return Done(f"Claim {case.id} is accepted.", case_url(case.key))
    """

    notice: str
    to: str | None = None
    failed: bool = False


@dataclass(frozen=True)
class Site:
    """What all visits share."""

    engine: Engine
    settings: ApiSettings
    links: dict[str, list[NavLink]]  # by group
    displays: Displays
    static: StaticFiles
    templates: jinja2.Environment

    def render(self, template: str, visit: "Visit", context: Mapping[str, object]) -> str:
        shared = {"visit": visit, "now": self.engine.now_ms()}
        return self.templates.get_template(template).render({**shared, **context})


@dataclass
class Visit:
    """One request for a page, with Starlette's `request` and `form`, and the signed-in `caller`.

        await settle(visit.engine, visit.caller, visit.given("claim"))

    A live update is drawn once for all who have one role, so its `caller` has an empty name. Make
    a page `still` if it depends on the name: see `View`.
    """

    request: Request
    site: Site
    caller: Caller = STRANGER
    form: FormData = field(default_factory=FormData)
    # For the page's forms. A live update has none, and leaves the one that the page came with.
    fresh_id: str = field(default_factory=lambda: secrets.token_hex(8))
    # What the functions of panels have returned. A copy of the visit starts without it.
    panel_data: dict[Hashable, object] = field(default_factory=dict, init=False)

    @property
    def engine(self) -> Engine:
        """The running App, to call operations with."""
        return self.site.engine

    def asked(self, name: str) -> str:
        """A parameter of the address, or ""."""
        return _tidy(self.request.query_params.get(name, ""))[:MAX_FIELD_CHARACTERS]

    def page_start(self) -> int:
        """How many rows of a long list come before this page: the address's `skip`, or 0."""
        skip = self.asked("skip")
        return int(skip) if skip.isdecimal() and len(skip) < 10 else 0

    def given(self, name: str) -> str:
        """A field of the form, or ""."""
        return next(iter(self.all_given(name)), "")

    def all_given(self, name: str) -> list[str]:
        """Each field of the form that has this name."""
        return [_tidy(value) for value in self.form.getlist(name) if isinstance(value, str)]

    def filled(self, *names: str) -> dict[str, Any]:
        """The fields that are not blank: `Claim.model_validate(visit.filled("who", "cents"))`."""
        return {name: text for name in names if (text := self.given(name))}

    @property
    def form_id(self) -> str:
        """The same each time that a form with `ui.once()` is sent, so a double click acts once."""
        return self.given("form_id") or self.fresh_id

    def may(self, rule: Rule) -> bool:
        """Whether the visitor has a permission, or may call an operation."""
        return _permission(rule).allows(self.caller)


class PageRoute(NamedTuple):
    method: str
    path: str
    permission: Permission | None
    handler: Handler


class Pages(Part):
    """Pages and forms. A handler takes the visit, and the parameters of its path.

        pages = Pages()

        @pages.get("/claims/{id:text}", get_claim)
        async def show(visit: Visit, id: str) -> View:
            return View("claim.html", {"claim": await get_claim(visit.engine, visit.caller, id)})

        app.add(pages)

    Name the operation that the handler calls, or a Permission. With None, nobody need sign in.
    A handler returns a `View`, `Done`, or a Starlette response.
    """

    def __init__(self) -> None:
        self.handlers: list[PageRoute] = []

    def get(self, path: str, rule: Rule | None = READ) -> Callable[[H], H]:
        """Declare a page. An `Error` that its handler raises is shown in its place."""
        return partial(self._add, "GET", path, rule)

    def post(self, path: str, rule: Rule | None) -> Callable[[H], H]:
        """Declare a form's target. An `Error` or ValidationError becomes a notice on its page."""
        return partial(self._add, "POST", path, rule)

    def _add(self, method: str, path: str, rule: Rule | None, handler: H) -> H:
        self.handlers.append(PageRoute(method, path, _permission(rule) if rule else None, handler))
        return handler


def message_of(error: Error | ValidationError) -> str:
    """What to tell a visitor, for a handler that shows its form again with what was typed."""
    return reason_answer(error)["message"]


def _permission(rule: Rule) -> Permission:
    return rule if isinstance(rule, Permission) else rule.permission


def _tidy(text: str) -> str:
    return text.replace("\0", "").strip()
