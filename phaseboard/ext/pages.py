"""An App's own pages, and its parts of the dashboard's."""

from phaseboard.dashboard.formats import as_date, case_url, counted, url
from phaseboard.dashboard.site import Done, Pages, View, Visit, message_of

__all__ = [
    "Done",
    "Pages",
    "View",
    "Visit",
    "as_date",
    "case_url",
    "counted",
    "message_of",
    "url",
]
