"""Operators' switches: pausing a phase and turning a tool off. SQL keeps them; Redis has a copy."""

from typing import Literal

import msgspec
import sqlalchemy as sa

from phaseboard.blackboard import opening, tables
from phaseboard.blackboard.board import Blackboard
from phaseboard.blackboard.outbox import Outbox
from phaseboard.blackboard.records import Controls, as_text
from phaseboard.storage import rows

Switch = Literal["paused", "tools_off"]


def read(conn: sa.Connection, *, lock: bool = False) -> Controls:
    query = sa.select(tables.facts.c.value).filter_by(name="controls")
    stored = conn.execute(query.with_for_update() if lock else query).scalar_one()
    return msgspec.json.decode(stored, type=Controls)


async def set_switch(board: Blackboard, switch: Switch, name: str, on: bool, actor: str) -> None:
    """`name` is "workflow/phase" or a tool's. Cases already claimed finish their turn."""

    def change(conn: sa.Connection, outbox: Outbox) -> None:
        controls = read(conn, lock=True)
        switched: dict[str, str] = getattr(controls, switch)
        if on == (name in switched):
            return
        if on:
            switched[name] = actor
        else:
            del switched[name]
        rows.upsert(conn, tables.facts, [{"name": "controls", "value": as_text(controls)}])
        outbox.note("", actor, {"type": "control", "switch": switch, "name": name, "on": on})

    await board.write(change)
    await opening.publish(board)
