"""A small workflow whose agents do whatever a test says."""

from pydantic import BaseModel

from phaseboard import PARK, App, Final, Phase, Workflow, tool


class Errand(BaseModel):
    what: str = ""


@tool(idempotent=True)
async def stamp(errand: Errand) -> str:
    return errand.what


async def nothing(case, tools):
    return None


def table(version=1, tools=(stamp,), then="second", **first):
    """first -> second -> finished. A cancel goes through "undoing"."""
    options = {"undo": "undoing", "on_error": "broken"}
    return Workflow(
        "errand",
        version=version,
        signals=["word"],
        input=Errand,
        phases=[
            Phase("first", tools=tools, edges=[then], **options | first),
            Phase(then, edges=["finished"], **options),
            Phase("undoing", edges=["cancelled"], on_error=PARK),
            Final("finished"),
            Final("cancelled"),
            Final("broken", failed=True),
        ],
    )


def errands(first=nothing, *tables, **options):
    """Each agent has its phase's name."""
    tables = tables or [table(**options)]
    app = App(*tables)
    for each in tables:
        for phase in each.steps:
            app.agent(phase, name=phase, workflow=each)(first if phase == "first" else nothing)
    return app
