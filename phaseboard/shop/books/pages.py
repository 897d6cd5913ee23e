"""The dashboard's download of an export."""

from starlette.responses import Response

from phaseboard import NotFound
from phaseboard.ext.pages import Pages, Visit, as_date
from phaseboard.shop.books.exports import COLUMNS, download
from phaseboard.shop.books.operations import export_books

books_pages = Pages()


@books_pages.get("/export", export_books)
async def export(visit: Visit) -> Response:
    since, until = (as_date(visit.asked(name)) for name in ("from", "to"))
    kind = next((kind for kind in COLUMNS if kind == visit.asked("kind")), None)
    if kind is None:
        raise NotFound("unknown_export", "Orders, payments and stock can be exported.")
    chunks = await export_books(visit.engine, visit.caller, kind, "csv", since, until)
    return download(chunks, kind, "csv")
