"""What a user's App adds to the dashboard, and a dashboard without the shop."""

import re

import pytest
from markupsafe import escape
from structlog.testing import capture_logs

from phaseboard import App, Misconfigured, Outage
from phaseboard.engine.tokens import list_tokens
from phaseboard.ext.pages import Assets, Display, NavLink, Pages, Panel, View
from tests.dashboard import chore_app
from tests.dashboard.notes_app import MARKUP, NOTE, Note, app, motto, notes_app
from tests.support.system import System

CHORE = chore_app.app.workflow("chore")
FAILED = "A part of this page failed"


def text(web, path):
    return web.get(path).raise_for_status().text


def panels(web, path):
    """The data of each panel on a page, below the two that every page has."""
    page = text(web, path)
    assert "<img class=forged" not in page
    modes, banner, *rest = re.findall(r'<span class="mine">(.*?)</span>', page)
    assert modes == banner == escape(MARKUP)
    return rest


def test_each_place_is_filled_and_markup_in_its_data_stays_text(open_pages):
    board, web = open_pages(app)
    assert panels(web, "/controls") == []
    assert panels(web, "/") == panels(web, "/needs") == [escape(MARKUP)]
    assert "Send one to" not in text(web, "/") and "appear here" not in text(web, "/needs")
    assert panels(web, "/cases/note") == [escape(MARKUP)] * 2

    board.run(Note(text=f"{MARKUP}!"), id="loud")
    assert panels(web, "/") == []
    assert panels(web, "/needs") == [escape(f"{MARKUP}!")]
    assert panels(web, "/cases/note/loud") == [escape(f"{MARKUP}!")] * 2
    assert "<h4>The case" not in text(web, "/needs")
    assert "<h2>Input" not in text(web, "/cases/note/loud")


def test_an_inbox_panel_counts_towards_the_badge(open_pages):
    board, web = open_pages(app)
    for said in ("one", "two", "three!"):
        board.run(Note(text=said), id=said)
    home = text(web, "/")
    assert "<title>(3) " in home and '"badge">3<' in home and "1 to approve, 2 to read" in home
    assert 'id="pinned"' in text(web, "/needs") and 'id="pinned"' not in home


def test_what_is_for_one_workflow_leaves_the_others_alone(open_pages):
    board, web = open_pages(App.merge(app, chore_app.app))
    assert panels(web, "/board/chore") == []
    board.run(chore_app.Chore(what="big"), id="1", workflow="chore")
    for path in ("/cases/chore", "/cases/chore/1", "/needs"):
        assert panels(web, path) == []
    assert "<h2>Input" in text(web, "/cases/chore/1") and "<h4>The case" in text(web, "/needs")
    assert "<h1>Chore cases" in text(web, "/cases/chore")


def test_a_display_names_a_workflow_and_its_filters(open_pages):
    board, web = open_pages(app)
    board.run(Note(text="milk"), id="n1")
    listed = text(web, "/cases/note")
    assert "<h1>Notes" in listed and "<label>TAG" in listed and "<label>Length" not in listed
    assert 'placeholder="Id or tag"' in listed
    assert "/cases/note/n1" in text(web, "/search?q=Milk")
    assert "Times in Asia/Tokyo" in text(web, "/cases/note/n1")
    assert "Submitter: writes notes" in text(web, "/people")


@pytest.mark.parametrize(("role", "may"), [("viewer", False), ("submitter", True)])
def test_a_link_and_a_form_take_their_permission_from_the_operation(open_pages, role, may):
    _, web = open_pages(app, role)
    home = text(web, "/")
    assert ('href="/notes"' in home, ">Desk<" in home) == (may, may)
    sent = web.post("/notes", data={"text": MARKUP})
    assert sent.status_code == (200 if may else 403)
    assert (f"Noted: {escape(MARKUP)}" in sent.text) == may
    assert "default-src 'none'" in web.get("/notes").headers["content-security-policy"]


async def raises(visit):
    raise RuntimeError("The password is hunter2.")


async def is_away(visit):
    raise Outage("crm_down", "The password is hunter2.")


@pytest.mark.parametrize(
    "broken",
    [
        Panel("inbox", "notes/data.html", raises, counted_as="lost"),
        Panel("banner", "notes/data.html", is_away),
        Panel("banner", "notes/pinned.html", motto),  # its template cannot use this data
    ],
)
def test_a_panel_that_fails_says_so_in_its_place_and_the_rest_is_shown(open_pages, broken):
    _, web = open_pages(notes_app(broken, Panel(broken.place, "notes/data.html", motto)))
    assert "Note board" in text(web, "/")
    with capture_logs() as logs:
        page = text(web, "/needs")
    assert page.count(FAILED) == 1 and escape(MARKUP) in page and "hunter2" not in page
    assert ("panel_failed", broken.template) in [(e["event"], e.get("template")) for e in logs]


@pytest.mark.parametrize("role", ["viewer", "admin"])
def test_a_panel_is_left_out_for_a_role_that_its_operation_refuses(open_pages, role):
    async def people(visit):
        return f"{len(await list_tokens(visit.engine, visit.caller))} people"

    _, web = open_pages(notes_app(Panel("banner", "notes/data.html", people)), role)
    page = text(web, "/")
    assert ('"mine"' in page) == (role == "admin") and FAILED not in page


def test_a_function_that_serves_several_panels_runs_once_for_a_page(open_pages):
    calls = []

    async def read(visit):
        calls.append(visit.request.url.path)
        return "data"

    shared = [Panel(place, "notes/data.html", read) for place in ("modes", "banner", "inbox")]
    _, web = open_pages(notes_app(*shared))
    calls.clear()
    assert [text(web, path).count('"mine"') for path in ("/needs", "/people")] == [3, 2]
    assert calls == ["/needs", "/people"]


def folder_with(folder, name, content=""):
    (folder / name).parent.mkdir(parents=True)
    (folder / name).write_text(content)
    return folder


@pytest.mark.parametrize(
    ("parts", "said"),
    [
        (lambda _: [Panel("footer", "notes/data.html")], "no place 'footer', only modes, "),
        (lambda _: [Panel("banner", "nowhere.html")], "nowhere.html: there is no such template"),
        (lambda _: [Panel("banner", "notes/data.html", workflow=NOTE)], "all workflows share"),
        (lambda _: [Panel("approval", "notes/data.html", workflow=CHORE)], "no workflow 'chore'"),
        (lambda _: [Panel("approval", "notes/data.html", workflow="note")], "must be a Workflow"),
        (lambda _: [Panel("banner", "x.html", motto, counted_as="x")], "needs the place 'inbox'"),
        (lambda _: [NavLink("Cats", "/cats", icon="cat")], "no icon 'cat'"),
        (lambda _: [Display(NOTE)], "two Displays for 'note'"),
        (lambda _: [Display(CHORE)], "which the App does not have"),
        (lambda _: [Display(NOTE, labels={"status": "State"})], "has a filter 'status'"),
        (lambda tmp: [Assets(tmp)], "no folder 'templates' or 'static'"),
        (lambda tmp: [Assets(folder_with(tmp, "templates/base.html"))], "same name, 'base.html'"),
        (lambda tmp: [Assets(folder_with(tmp, "templates/notes/list.html"))], "same name"),
        (lambda tmp: [Assets(folder_with(tmp, "static/notes.css"))], "same name, 'notes.css'"),
        (lambda tmp: [Assets(folder_with(tmp, "static/a"), {"url": 1})], "already have a 'url'"),
        (lambda tmp: [Assets(folder_with(tmp, "static/a"), {"now": 1})], "already have a 'now'"),
        (
            lambda tmp: [
                Assets(folder_with(tmp, "templates/a", "\n{% if %}")),
                Panel("modes", "a"),
            ],
            "The panel a: line 2",
        ),
    ],
)
def test_what_could_not_be_shown_is_refused_at_start(open_pages, tmp_path, parts, said):
    with pytest.raises(Misconfigured, match=said):
        open_pages(notes_app(*parts(tmp_path)))


def test_up_ends_and_names_a_missing_template(tmp_path):
    (tmp_path / "mine.py").write_text(
        "from phaseboard import App\n"
        "from phaseboard.ext.pages import Panel\n"
        "app = App()\n"
        "app.add(Panel('banner', 'nowhere.html'))\n"
    )
    with System(tmp_path) as system:
        ended = system.run("up", "--app", "mine:app", "--port", 0)
    assert ended.returncode == 2 and "nowhere.html: there is no such template" in ended.stderr


def test_only_the_visible_files_of_a_static_folder_are_served(open_pages, tmp_path):
    _, web = open_pages(notes_app(Assets(folder_with(tmp_path, "static/.env"))))
    assert web.get("/static/notes/a%20pin.svg").headers["content-type"] == "image/svg+xml"
    for name in (".env", "%2e%2e/__init__.py", "notes/list.html", "notes"):
        assert web.get(f"/static/{name}").status_code == 404


def test_without_the_shop_there_is_no_trace_of_it(open_pages):
    board, web = open_pages(chore_app.app)
    paths = ["/", "/needs", "/cases/chore", "/controls", "/webhooks", "/people"]
    pages = [text(web, path) for path in paths]
    for what in ("big", "stuck"):
        board.run(chore_app.Chore(what=what), id=f"traceless-{what}")
        paths.append(f"/cases/chore/traceless-{what}")
    pages += [text(web, path) for path in paths]
    files = [text(web, each) for each in set(re.findall(r'"(/static/[^"]+)"', pages[0]))]
    # `order:` is a property of CSS.
    words = r"(?i)\b(orders?\b(?!:)|shop|sku|stock|ship|payment|customer|pick|upload|goods|books)"
    assert len(files) == 5 and re.findall(words, "\n".join(pages + files)) == []
    for path in ("/shipping", "/stock", "/new-order", "/imports", "/static/orders.css"):
        assert web.get(path).status_code == 404


@pytest.mark.parametrize("answer", [View("notes/misspelt.html"), {"not": "a view"}])
def test_a_page_that_fails_shows_the_error_page(open_pages, answer):
    pages = Pages()

    @pages.get("/broken")
    async def broken(visit):
        return answer

    _, web = open_pages(notes_app(pages))
    with capture_logs() as logs:
        shown = web.get("/broken")
    assert shown.status_code == 500 and "This page failed." in shown.text
    assert "page_failed" in [entry["event"] for entry in logs]
