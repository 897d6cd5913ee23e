"""An App's own HTTP routes."""

from phaseboard.api.access import UploadPath, allowed
from phaseboard.api.cases import CaseFilters, Remark, Resolution, Retry
from phaseboard.api.wire import (
    BATCH_LIMIT,
    MAX_WAIT_SECONDS,
    Body,
    Filter,
    JsonResponse,
    Paging,
    Routes,
    WaitSeconds,
    engine_of,
    problem,
)

__all__ = [
    "BATCH_LIMIT",
    "MAX_WAIT_SECONDS",
    "Body",
    "CaseFilters",
    "Filter",
    "JsonResponse",
    "Paging",
    "Remark",
    "Resolution",
    "Retry",
    "Routes",
    "UploadPath",
    "WaitSeconds",
    "allowed",
    "engine_of",
    "problem",
]
