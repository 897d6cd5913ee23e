"""Errors with stable codes, so that no caller has to parse a message."""


class Error(Exception):
    """The base of all of ours: `Error("no_funds", "The account is empty.")`. Catch it by `code`."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = str(code)
        self.message = str(message)

    def __str__(self) -> str:
        return self.message


class Invalid(Error):
    """The input is wrong, and sending it again will not help."""


class NotFound(Error):
    """Nothing has that name."""


class Conflict(Error):
    """The request is well formed, but what has already happened rules it out."""


class Forbidden(Error):
    """The caller may not do this."""


class Misconfigured(Error):
    """The settings or the App are wrong, so the process must not start."""


class Outage(Error):
    """Something we depend on is away. The case tries again later and uses up no attempt.

        raise Outage("bank_down", "The bank does not answer.")

    A tool that is sure that this try did nothing passes `sent=False`. Otherwise its call may have
    taken effect, and stays open until that is known.
    """

    def __init__(self, code: str, message: str, *, sent: bool = True) -> None:
        super().__init__(code, message)
        self.sent = sent


class Overloaded(Outage):
    """There is too much work under way to accept more."""


class Refused(Error):
    """A call was turned down and had no effect. A tool may raise this itself.

    raise Refused("frozen", "The account is frozen.")
    """


def first_cause(error: BaseException) -> BaseException:
    """What went wrong inside a task group, or else the error itself."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error
