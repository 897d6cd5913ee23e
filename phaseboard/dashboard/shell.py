"""Draws a whole page: a handler's view, inside the navigation and banners that all pages have."""

from contextlib import suppress
from dataclasses import dataclass, field

from markupsafe import Markup

from phaseboard.contracts.errors import Outage
from phaseboard.dashboard import panels
from phaseboard.dashboard.overview import Overview, read_overview
from phaseboard.dashboard.site import Done, View, Visit
from phaseboard.engine.access import READ
from phaseboard.engine.app import App


@dataclass
class Shell:
    """What base.html shows. It is one name there, so that a view's own names cannot hide it."""

    notice: Done | None
    overview: Overview | None = None  # None for a stranger, and while the database is away
    observing: list[str] = field(default_factory=list)
    modes: Markup = field(default_factory=Markup)
    banners: Markup = field(default_factory=Markup)


async def draw(visit: Visit, view: View, notice: Done | None = None) -> str:
    shell = Shell(notice)
    if visit.may(READ):
        shell.observing = _observing(visit.engine.app)
        shell.modes = await panels.fill(visit, "modes")
        with suppress(Outage):
            known = view.context.get("overview")
            shell.overview = known if isinstance(known, Overview) else await read_overview(visit)
            shell.banners = await panels.fill(visit, "banner")
    return visit.site.render(view.template, visit, {**view.context, "shell": shell})


def _observing(app: App) -> list[str]:
    """The contracts that log what breaks them and let it through."""
    found = [f"tool {tool.name}" for tool in app.tools.values() if tool.observe]
    for tool in app.tools.values():
        alone = () if tool.observe else tool.observed()
        found += [f"{each.removeprefix('the ')} of {tool.name}" for each in alone]
    for workflow in app.tables.values():
        if workflow.state:
            found += [each.removeprefix("the ") for each in workflow.state.observed()]
        for name, phase in workflow.steps.items():
            found += [f"edge {name} → {edge.to}" for edge in phase.routes if edge.observe]
    return list(dict.fromkeys(found))
