"""What the dashboard shows of the books."""

from phaseboard.ext.pages import Visit
from phaseboard.shop.books import job


async def failed_check(visit: Visit) -> job.Reconciliation | None:
    """The last reconciliation, if it found differences or could not run."""
    last = await job.latest(visit.engine)
    return last if last and (last["count"] or last["state"] == "failed") else None
