"""How an App takes part in erasing a person's data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import sqlalchemy as sa

from phaseboard.blackboard.scrubbing import Keep
from phaseboard.contracts.parts import Part


@dataclass
class Erasure:
    """One request to erase. `Eraser.find` may add to all of it but the label and the value."""

    # It names everyone whose cases have this label and value, or else, with no value, one case.
    label: str
    value: str | None
    # Of the cases to erase.
    keys: set[str]
    # Whether anything at all is known of them. If not, the request is refused as a slip.
    known: bool
    # For the person who asked, and for the audit log's event.
    notes: list[str] = field(default_factory=list)
    logged: dict[str, object] = field(default_factory=dict)

    @property
    def customer(self) -> str | None:
        """The value, if the label is "customer"."""
        return self.value if self.label == "customer" else None


class Eraser(Part):
    """Erases what an App's own tables hold of a person. Override what you need, and `app.add` one.

        class EraseClaims(Eraser):
            def erase_cases(self, conn, keys):
                conn.execute(claims.update().where(claims.c.key.in_(keys)).values(iban=None))

    An erasure that is interrupted is asked for again, so each method must be safe to repeat.
    """

    def keeps(self) -> Mapping[str, Keep]:
        """By workflow, what of its cases is not personal and stays. By default nothing does."""
        return {}

    def find(self, conn: sa.Connection, erasure: Erasure) -> None:
        """Add the cases that go with those found, or raise Conflict. It must change nothing."""

    def erase_cases(self, conn: sa.Connection, keys: Sequence[str]) -> None:
        """Runs in the transaction that erases these cases, which may be of any workflow."""

    def finish(self, conn: sa.Connection, erasure: Erasure) -> None:
        """Runs once after all the cases, for what belongs to none of them."""
