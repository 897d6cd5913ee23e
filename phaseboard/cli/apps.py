"""Makes the App that --app names: an App itself, or a function that returns one."""

import inspect
from collections.abc import Callable

from phaseboard.cli.loading import import_module_of
from phaseboard.contracts.errors import Misconfigured
from phaseboard.contracts.settings import Settings
from phaseboard.engine.app import App


class AppSource:
    """What MODULE:ATTR names, imported. `settings` has the class of each argument that it takes."""

    def __init__(self, spec: str, folder: str | None) -> None:
        self._spec = spec
        self._module = import_module_of(spec, folder)
        self._found = getattr(self._module, spec.partition(":")[2] or "app", None)
        self.settings: dict[str, type[Settings]] = {}
        if isinstance(self._found, App):
            return
        if not callable(self._found) or inspect.isclass(self._found):
            raise self._not_an_app()
        for name, each in inspect.signature(self._found, eval_str=True).parameters.items():
            if inspect.isclass(each.annotation) and issubclass(each.annotation, Settings):
                self.settings[name] = each.annotation
            elif each.default is each.empty:
                raise self._not_an_app(f"Its parameter {name!r} has no Settings class as its type.")

    def make(self, load: Callable[[type[Settings]], Settings]) -> App:
        app = self._found
        if callable(app):
            app = app(**{name: load(kind) for name, kind in self.settings.items()})
        if not isinstance(app, App):
            raise self._not_an_app(f"It returned {type(app).__name__}.")
        return app

    def _not_an_app(self, why: str | None = None) -> Misconfigured:
        module = self._module
        found = [f"{module.__name__}:{k}" for k, v in vars(module).items() if isinstance(v, App)]
        hint = f"Did you mean {' or '.join(found)}?" if found else why or f"{module!r} holds none."
        return Misconfigured("bad_app", f"{self._spec} is not a phaseboard App. {hint}")
