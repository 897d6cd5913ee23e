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
    [stored] = rows.fetch(conn, tables.facts.c.name, ["controls"], lock=lock)
    return msgspec.json.decode(stored["value"], type=Controls)


async def throw(board: Blackboard, switch: Switch, name: str, on: bool, actor: str) -> None:
    """`name` is "workflow/phase" or a tool's. Cases already claimed finish their turn."""

    def change(conn: sa.Connection, outbox: Outbox) -> None:
        controls = read(conn, lock=True)
        thrown: dict[str, str] = getattr(controls, switch)
        if on == (name in thrown):
            return
        if on:
            thrown[name] = actor
        else:
            del thrown[name]
        rows.upsert(conn, tables.facts, [{"name": "controls", "value": as_text(controls)}])
        outbox.note("", actor, {"type": "control", "switch": switch, "name": name, "on": on})

    await board.write(change)
    await opening.publish(board)
