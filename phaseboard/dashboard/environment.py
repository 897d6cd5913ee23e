"""The Jinja environment: where templates come from, and the names that all of them can use."""

from collections.abc import Sequence
from datetime import tzinfo
from functools import partial
from types import SimpleNamespace

import jinja2

from phaseboard.contracts.errors import Misconfigured
from phaseboard.dashboard import formats
from phaseboard.dashboard.assets import Assets, StaticFiles, files_by_name
from phaseboard.dashboard.navigation import ICONS
from phaseboard.engine import access, approvals, calls, controls, interventions

FILTERS = (
    "amount awaited case_url compact counted duration facts money number pretty reason unit words"
)
# Each page or panel is given these, and they would hide a constant.
PER_PAGE = ("visit", "now", "shell", "ui", "data")
# Those that the dashboard's own templates have buttons for.
OPERATIONS = SimpleNamespace(
    cancel_case=interventions.cancel_case,
    retry_case=interventions.retry_case,
    resolve_case=interventions.resolve_case,
    dismiss_discrepancy=calls.dismiss_discrepancy,
    decide=approvals.decide,
    set_control=controls.set_control,
)


def create_environment(
    assets: Sequence[Assets], static: StaticFiles, zone: tzinfo
) -> jinja2.Environment:
    paths = files_by_name(assets, "templates")

    def source(name: str) -> tuple[str, str, None] | None:
        path = paths.get(name)
        return (path.read_text(encoding="utf-8"), str(path), None) if path else None

    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(source),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        auto_reload=False,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {name: getattr(formats, name) for name in FILTERS.split()}
    environment.filters["moment"] = partial(formats.moment, zone=zone)
    environment.globals |= {
        "access": access,
        "static": static.url,
        "url": formats.url,
        "zone": zone,
        "ICONS": ICONS,
        "OPERATIONS": OPERATIONS,
    }
    for each in assets:
        for name, value in each.constants.items():
            if name in PER_PAGE or environment.globals.setdefault(name, value) is not value:
                message = (
                    f"Templates already have a {name!r}. Rename the constant of {each.folder}."
                )
                raise Misconfigured("invalid_app", message)
    return environment
