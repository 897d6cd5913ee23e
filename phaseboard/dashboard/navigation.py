"""The links at the side of every page."""

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from typing import Any

from phaseboard.contracts.errors import Misconfigured
from phaseboard.contracts.parts import Part
from phaseboard.engine.access import READ, Operation, Permission

# Each is an SVG path in a square of 16.
ICONS = {
    "board": "M1.5 2.5h5v4h-5zM9.5 9.5h5v4h-5zM6.5 4.5H12v5",
    "book": "M3.5 2h9v12h-9zM6 2v12M8.2 5.5h2.3M8.2 8h2.3",
    "box": "M8 1.5l6 3v7l-6 3-6-3v-7zM2 4.5l6 3 6-3M8 7.5v7",
    "check": "M3 8.5l3.3 3.3L13 4.5",
    "coin": "M1.5 4h13v8h-13zM8 6.3a1.7 1.7 0 1 0 .01 0",
    "key": "M5 7.5a3 3 0 1 0 .01 0M7.3 8.4L13.5 2.2M11.3 4.5l2 2",
    "list": "M2 4h12M2 8h12M2 12h8",
    "person": "M8 2a2.6 2.6 0 1 0 .01 0M2.5 14c.5-3 2.5-4.3 5.5-4.3s5 1.3 5.5 4.3",
    "plus": "M8 3v10M3 8h10",
    "search": "M7 2.5a4.5 4.5 0 1 0 .01 0M10.3 10.3L14 14",
    "send": "M14 2L2 7l5 2 2 5zM14 2L7 9",
    "shelf": "M2 8.5h12v5H2zM5 3.5h6v5H5zM8 8.5v5",
    "switch": "M2 5h12M2 11h12M5.5 3v4M10.5 9v4",
    "upload": "M8 10.5v-8M5 5.5l3-3 3 3M2.5 10.5v3h11v-3",
}


@dataclass(frozen=True)
class NavLink(Part):
    """A link in the navigation, for those who have a permission or may call an operation.

        app.add(NavLink("Payouts", "/payouts", list_payouts, icon="send", group="Claims"))

    Links of one `group` stand together under that heading. The icons are board, book, box, check,
    coin, key, list, person, plus, search, send, shelf, switch and upload.
    """

    title: str
    path: str
    permission: Operation[..., Any] | Permission = READ
    _: KW_ONLY
    icon: str = "list"
    group: str = ""

    def __post_init__(self) -> None:
        if self.icon not in ICONS:
            message = f"There is no icon {self.icon!r}, only {', '.join(ICONS)}."
            raise Misconfigured("invalid_app", f"The link {self.title!r}: {message}")


def by_group(links: Iterable[NavLink]) -> dict[str, list[NavLink]]:
    """Those with no group come first, or they would seem to belong to the heading above them."""
    groups: dict[str, list[NavLink]] = {"": []}
    for link in links:
        groups.setdefault(link.group, []).append(link)
    return groups
