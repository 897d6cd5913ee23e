"""Where the blackboard lives, and its limits."""

from dataclasses import dataclass, field

from phaseboard.contracts.errors import Misconfigured


@dataclass(frozen=True)
class Config:
    # For Redis Cluster, any of its nodes. Name several, with commas, to survive losing one.
    redis_url: str = field(repr=False)
    database_url: str = field(repr=False)
    # Keys the audit chain. It must never be stored in the database that it vouches for.
    audit_key: bytes = field(repr=False)
    # May grow, never shrink: a case stays in the partition that accepted it.
    partitions: int = 1
    # Too short, and a pause of a healthy worker repeats its work. Too long, and a dead worker's
    # cases stand still for that long.
    lease_seconds: float = 10.0
    # Cases ready, at work or not yet archived, beyond which intake answers "try again later".
    backlog_limit: int = 50_000
    # The private Redis's maxmemory. Intake answers "try again later" from 70% of it.
    redis_memory_mb: int = 1024
    # Accepts a Redis that does not write each change to disk before it answers.
    redis_may_lose_data: bool = False
    # Which Apps the process was told to load. It tells a workflow that has left its App from one
    # whose App runs in other processes.
    app: str = ""
    no_orders: bool = False

    def __post_init__(self) -> None:
        for name in ("partitions", "lease_seconds", "backlog_limit", "redis_memory_mb"):
            if not 0 < getattr(self, name) < 10**9:
                raise Misconfigured("invalid_setting", f"The setting {name} must be above zero.")
