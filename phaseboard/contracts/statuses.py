"""What a case is doing within its phase."""

from typing import Literal, get_args

# ready: queued for its agent. working: an agent holds its lease. waiting: for what `waiting_on`
# names. parked: until a person retries or cancels it. done: in a final phase.
Status = Literal["ready", "working", "waiting", "parked", "done"]

STATUSES: tuple[Status, ...] = get_args(Status)
# No agent has anything to do for a case in one of these.
SETTLED: tuple[Status, ...] = ("done", "waiting", "parked")
