"""Named places on the dashboard's pages, and the panels with which an App fills them."""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, get_args

import jinja2
import structlog
from markupsafe import Markup

from phaseboard.contracts.declarations import Declaration
from phaseboard.contracts.errors import Forbidden, Misconfigured
from phaseboard.contracts.parts import Part
from phaseboard.dashboard.site import Visit
from phaseboard.engine.app import App
from phaseboard.phases.case import Case
from phaseboard.phases.workflow import Workflow

SharedPlace = Literal["modes", "banner", "inbox", "empty_inbox"]
WorkflowPlace = Literal[
    "empty_board", "list_header", "list_actions", "approval", "case_main", "case_side"
]
Place = Literal[SharedPlace, WorkflowPlace]

FAILED = Markup('<span class="failed-panel">A part of this page failed. The log says why.</span>')

log = structlog.get_logger()


@dataclass(frozen=True)
class Panel(Part):
    """Fills a place on the dashboard's own pages. Its template gets what `read` returns as `data`.

        async def unpaid(visit: Visit) -> list[Claim]:
            return await list_unpaid(visit.engine, visit.caller)

        app.add(Panel("inbox", "claims/unpaid.html", unpaid, counted_as="unpaid"))

    Place          Where                                            The template writes
    modes          The line at the top of every page                <span>s
    banner         Below that line                                  <p class="banner warn">
    inbox          The end of "Needs a person"                      a <section>
    empty_inbox    Replaces its hint, when nothing needs a person   a sentence
    empty_board    Replaces the hint on a board with no cases       a sentence
    list_header    Beside the title of a list. Gets its `rows`      a <small> or a link
    list_actions   Below the filters of a list. Gets its `rows`     a <form>
    approval       Replaces the input on an approval's card         <div>s, each with an <h4>
    case_main      Above the timeline of a case                     cards
    case_side      Replaces the input of a case                     cards

    In the last three the function is called as `read(visit, case)`, and the template gets `case`.
    The last two also get `erased`. The last six can be kept to one `workflow`. With `counted_as`,
    an inbox panel adds `len(data)` to the badge, and the board says "3 unpaid".

    The panel is left out if `read` returns None or something empty, or raises Forbidden. Any other
    error is logged, and shows in the panel's place. The functions of the first three places run
    for every page and every live update, so keep them quick. One that serves several panels runs
    once for a page.
    """

    place: Place
    template: str
    read: Callable[..., Awaitable[Any]] | None = None
    _: KW_ONLY
    workflow: Workflow[Any] | None = None
    counted_as: str | None = None

    def __post_init__(self) -> None:
        Declaration(f"The panel {self.template}").one(
            Workflow, "a Workflow", workflow=self.workflow
        )
        if self.place not in get_args(Place):
            known = ", ".join(get_args(Place))
            raise _wrong(self, f"there is no place {self.place!r}, only {known}.")
        if self.workflow and self.place in get_args(SharedPlace):
            raise _wrong(self, f"all workflows share the place {self.place!r}, so name none.")
        if self.counted_as and not (self.place == "inbox" and self.read):
            raise _wrong(self, "counted_as needs the place 'inbox' and a function.")


@dataclass
class Loaded:
    """A panel that has something to show."""

    panel: Panel
    data: object = None
    count: int = 0
    failed: bool = False


def check(app: App, templates: jinja2.Environment) -> None:
    """Raise Misconfigured for a panel that could never be shown."""
    for panel in app.parts(Panel):
        if panel.workflow and panel.workflow.name not in app.workflows:
            raise _wrong(panel, f"the App has no workflow {panel.workflow.name!r}.")
        try:
            templates.get_template(panel.template)
        except jinja2.TemplateNotFound:
            raise _wrong(
                panel, "there is no such template. Check its name, and add its folder as Assets."
            ) from None
        except jinja2.TemplateSyntaxError as error:
            raise _wrong(panel, f"line {error.lineno}: {error.message}") from None


async def fill(visit: Visit, place: Place, workflow: str | None = None, **given: Any) -> Markup:
    """The HTML of a place, which is empty if no panel has anything for it."""
    return render(visit, await load(visit, place, workflow, given.get("case")), **given)


async def load(
    visit: Visit, place: Place, workflow: str | None = None, case: Case | None = None
) -> list[Loaded]:
    found = []
    for panel in visit.engine.app.parts(Panel):
        if panel.place != place or (panel.workflow and panel.workflow.name != workflow):
            continue
        try:
            if not panel.read:
                found.append(Loaded(panel))
            elif data := await _read_once(visit, panel.read, case):
                found.append(Loaded(panel, data, len(data) if panel.counted_as else 0))
        except Forbidden:
            pass
        except Exception:  # One App's fault must not take every page down.
            log.exception("panel_failed", template=panel.template)
            found.append(Loaded(panel, failed=True))
    return found


def render(visit: Visit, panels: Iterable[Loaded], **given: Any) -> Markup:
    def html(loaded: Loaded) -> str:
        try:
            return visit.site.render(loaded.panel.template, visit, given | {"data": loaded.data})
        except Exception:
            log.exception("panel_failed", template=loaded.panel.template)
            return FAILED

    # Each template has escaped its own data.
    return Markup("\n".join(FAILED if each.failed else html(each) for each in panels).strip())


async def _read_once(visit: Visit, read: Callable[..., Awaitable[Any]], case: Case | None) -> Any:
    key = (read, case and case.key)
    if key not in visit.panel_data:
        visit.panel_data[key] = await (read(visit, case) if case else read(visit))
    return visit.panel_data[key]


def _wrong(panel: Panel, problem: str) -> Misconfigured:
    return Misconfigured("invalid_app", f"The panel {panel.template}: {problem}")
