"""How a call that was turned down is logged."""

import msgspec

from phaseboard.contracts.errors import Refused
from phaseboard.contracts.events import Refusal
from phaseboard.contracts.rules import Violation, as_json, printable

# Refused arguments are logged only up to this size: they may be anything at all.
LOGGED_BYTES = 100_000


def refusal_event(name: str, args: object, refusal: Refused) -> Refusal:
    said: Refusal = (
        refusal.event()
        if isinstance(refusal, Violation)
        else {"type": "refusal", "code": refusal.code, "message": printable(refusal.message)}
    )
    arguments = as_json(args)
    logged = msgspec.Raw(arguments) if len(arguments) <= LOGGED_BYTES else None
    return {**said, "tool": printable(name), "arguments": logged}
