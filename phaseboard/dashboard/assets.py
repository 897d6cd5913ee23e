"""The templates and static files of the dashboard and of each App, under one set of names."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote
from zlib import crc32

from phaseboard.contracts.errors import Misconfigured
from phaseboard.contracts.parts import Part


@dataclass(frozen=True)
class Assets(Part):
    """A folder that holds an App's `templates/`, its `static/` files, or both.

        app.add(Assets(Path(__file__).parent, constants={"SETTLE": SETTLE}))

    A file is named by its path within those two, as in `View("claims/list.html")`. The server
    refuses to start if two Apps, or an App and the dashboard, use one name. Every template can
    read the `constants`. `View` says what else it can use.

    Static files are served to anyone, under /static/. Every page loads each .css and .js file that
    stands directly in `static/`. Browsers are told to refuse inline styles and scripts, and all
    that comes from another host.
    """

    folder: Path | str
    constants: Mapping[str, object] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not any(Path(self.folder, kind).is_dir() for kind in ("templates", "static")):
            message = f"Assets: there is no folder 'templates' or 'static' in {self.folder}."
            raise Misconfigured("invalid_app", message)


class StaticFiles:
    """Held in memory, so that no address can reach any other file."""

    def __init__(self, assets: Iterable[Assets]) -> None:
        found = files_by_name(assets, "static")
        self.contents = {name: path.read_bytes() for name, path in found.items()}
        self._edition = crc32(b"".join(self.contents.values()))

    def url(self, name: str) -> str:
        """It changes whenever a file does, so a browser may keep what it has."""
        return f"/static/{quote(name)}?{self._edition}"

    def urls(self, suffix: str) -> list[str]:
        """Those that every page loads. The dashboard's come first, so an App's styles win."""
        return [self.url(n) for n in self.contents if n.endswith(suffix) and "/" not in n]


def files_by_name(assets: Iterable[Assets], kind: str) -> dict[str, Path]:
    """The files in each `kind` folder, without hidden ones."""
    found: dict[str, Path] = {}
    for each in assets:
        root = Path(each.folder, kind).resolve()
        for path in sorted(root.rglob("*")):
            name = path.relative_to(root).as_posix()
            if path.is_file() and "/." not in f"/{name}" and found.setdefault(name, path) != path:
                message = f"{found[name]} and {path} have the same name, {name!r}."
                raise Misconfigured(
                    "invalid_app", f"{message} Rename one, or move it to a subfolder."
                )
    return found
