"""An App's own pages, and its parts of the dashboard's."""

from phaseboard.contracts.plurals import counted
from phaseboard.dashboard.assets import Assets
from phaseboard.dashboard.display import Display
from phaseboard.dashboard.formats import as_date, case_url, url
from phaseboard.dashboard.navigation import NavLink
from phaseboard.dashboard.operations import search_cases
from phaseboard.dashboard.panels import Panel
from phaseboard.dashboard.site import Done, Pages, View, Visit, message_of

__all__ = [
    "Assets",
    "Display",
    "Done",
    "NavLink",
    "Pages",
    "Panel",
    "View",
    "Visit",
    "as_date",
    "case_url",
    "counted",
    "message_of",
    "search_cases",
    "url",
]
