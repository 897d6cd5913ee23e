"""The page of the months, which closes them, and the download of an export."""

from starlette.responses import Response

from phaseboard import NotFound
from phaseboard.ext.pages import Done, Pages, View, Visit, as_date
from phaseboard.shop.books.days import days_of
from phaseboard.shop.books.exports import EXPORTS, download
from phaseboard.shop.books.operations import close_books, export_books, list_months

books_pages = Pages()


@books_pages.get("/books", list_months)
async def books(visit: Visit) -> View:
    months = await list_months(visit.engine, visit.caller)
    return View("books.html", {"months": months, "may_close": visit.may(close_books)})


@books_pages.post("/books/close", close_books)
async def close(visit: Visit) -> Done:
    await close_books(visit.engine, visit.caller, month := visit.given("month"))
    return Done(f"The books are closed up to the end of {month}.")


@books_pages.get("/export", export_books)
async def export(visit: Visit) -> Response:
    since, until = (as_date(visit.asked(name)) for name in ("from", "to"))
    if month := visit.asked("month"):
        since, until = days_of(month)
    kind = next((kind for kind in EXPORTS if kind == visit.asked("kind")), None)
    if kind is None:
        raise NotFound("unknown_export", f"These can be exported: {', '.join(EXPORTS)}.")
    chunks = await export_books(visit.engine, visit.caller, kind, "csv", since, until)
    return download(chunks, f"{kind}-{month}" if month else kind, "csv")
