"""The server's settings. Each field is the variable PHASEBOARD_<FIELD>."""

from typing import Annotated

from pydantic import Field

from phaseboard.contracts.settings import comma_list, from_text
from phaseboard.jobs.settings import JobSettings

_NAMES = from_text(lambda text: comma_list(text.lower()))


class ApiSettings(JobSettings):
    token: str = Field(min_length=1, repr=False)
    # Requests a second, for each token and API process. Too low, and a bulk sender is slowed.
    rate_limit: int = Field(5000, gt=0)
    # Names under which pages are served, besides localhost and IP addresses.
    allowed_hosts: Annotated[list[Annotated[str, Field(pattern=r"^[\w*.-]+$")]], _NAMES] = Field([])
