"""An App's own kinds of job, and its events that are sent as webhooks."""

from phaseboard.client.job_answers import JobState
from phaseboard.jobs.events import WebhookEvent
from phaseboard.jobs.kinds import JobKind, RunningJob
from phaseboard.jobs.overview import JobOverviewKey
from phaseboard.jobs.store import Job

__all__ = [
    "Job",
    "JobKind",
    "JobOverviewKey",
    "JobState",
    "RunningJob",
    "WebhookEvent",
]
