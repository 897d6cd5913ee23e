"""Ways for an agent or a tool to end a turn without a result."""

import re

_WORD = re.compile(r"[a-z][a-z0-9_]{0,63}")


class Interrupt(BaseException):
    """Not an Exception, so that an agent's `except Exception` cannot swallow an approval."""


class Wait(Interrupt):
    """Hold no worker until the case is woken or `seconds` pass. Then the agent starts again.

    if not case.signal("delivered"):
        raise Wait("delivery", seconds=86_400)
    """

    def __init__(self, on: str, seconds: float | None = None) -> None:
        if not _WORD.fullmatch(on):
            raise ValueError(f"A case waits on a lower-case word such as 'stock', not {on!r}.")
        if not isinstance(seconds, int | float | None):
            raise TypeError(f"A wait's seconds are a number, not {seconds!r}.")
        super().__init__(on, seconds)
        self.on = on
        self.seconds = seconds


class _Explained(Interrupt):
    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = str(code)
        self.message = str(message)


class Park(_Explained):
    """Hand the case to a person, who may retry or cancel it: `raise Park(code, message)`."""


class Undo(_Explained):
    """Give up: take the phase's undo edge, or its error route if it has none.

    raise Undo("too_late", "The offer has lapsed.")
    """
