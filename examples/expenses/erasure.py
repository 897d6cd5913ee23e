"""What an erasure does to claims: the amounts stay for the books, and the person goes."""

from collections.abc import Sequence

import sqlalchemy as sa

from phaseboard.ext.cases import Eraser, Keep
from phaseboard.ext.sql import among

from .tables import claims


class ClaimEraser(Eraser):
    def keeps(self) -> dict[str, Keep]:
        return {"claim": Keep(work=True, event_fields={"cents", "payout"})}

    def erase_cases(self, conn: sa.Connection, keys: Sequence[str]) -> None:
        conn.execute(claims.update().where(among(conn, claims.c.key, keys)).values(iban=None))
