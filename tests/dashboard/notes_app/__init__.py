"""A user's App with a page, a form, a link, static files and a panel in every place."""

from pathlib import Path
from zoneinfo import ZoneInfo

from pydantic import BaseModel

from phaseboard import PARK, App, Final, Phase, Workflow, tool
from phaseboard.ext.cases import Search, submit_case
from phaseboard.ext.pages import Assets, Display, Done, NavLink, Pages, Panel, View, search_cases

MARKUP = "<img class=forged src=x>{{7*7}}"
CASE_PLACES = ("approval", "case_main", "case_side")
PLACES = ("modes", "banner", "empty_inbox", "empty_board", "list_header", "list_actions")


class Note(BaseModel):
    text: str


@tool(idempotent=True)
async def pin(note: Note) -> Note:
    return note


@pin.authority_gate
def is_calm(note: Note):
    return "!" not in note.text or "It shouts."


NOTE = Workflow(
    "note",
    input=Note,
    labels=lambda note: {"tag": [note.text.upper()], "length": [str(len(note.text))]},
    phases=[
        Phase("pinning", tools=[pin], edges=["pinned"], undo="lost", on_error=PARK),
        *map(Final, ("pinned", "lost")),
    ],
)
pages = Pages()


@pages.get("/notes", search_cases)
async def list_notes(visit):
    page = await search_cases(visit.engine, visit.caller, Search("note"))
    # The dashboard's own parts of the page must not depend on what a view calls its data.
    return View("notes/list.html", {"notes": page.items, "overview": MARKUP, "notice": "Mine"})


@pages.post("/notes", submit_case)
async def add_note(visit):
    note = Note.model_validate(visit.filled("text"))
    new = visit.engine.submission(NOTE, visit.form_id, note, visit.caller.name)
    await submit_case(visit.engine, visit.caller, new)
    return Done(f"Noted: {note.text}")


async def motto(visit):
    return MARKUP


async def text_of(visit, case):
    return case.input.text


async def pinned(visit):
    return (await search_cases(visit.engine, visit.caller, Search("note", phase="pinned"))).items


def notes_app(*more):
    app = App(NOTE)

    @app.agent("pinning")
    async def pinner(case, tools):
        await tools.call(pin, case.input)

    app.add(pages, Assets(Path(__file__).parent, constants={"OWNER": "Ann"}))
    app.add(NavLink("Write", "/notes", submit_case, icon="plus", group="Desk"))
    app.add(
        Display(
            NOTE,
            plural="notes",
            labels={"tag": "TAG"},
            normalize={"tag": str.upper},
            search_hint="Id or tag",
            time_zone=ZoneInfo("Asia/Tokyo"),
            roles={"submitter": "writes notes"},
        )
    )
    app.add(*more)
    return app


app = notes_app(
    Panel("inbox", "notes/pinned.html", pinned, counted_as="to read"),
    *(Panel(place, "notes/data.html", motto) for place in PLACES[:3]),
    *(Panel(place, "notes/data.html", motto, workflow=NOTE) for place in PLACES[3:]),
    *(Panel(place, "notes/data.html", text_of, workflow=NOTE) for place in CASE_PLACES),
)
