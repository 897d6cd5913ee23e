"""What a remote agent may ask. HTTP and MCP both take these, and describe them by their schemas."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

MAX_REQUEST_BYTES = 2**20


class Request(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Claim(Request):
    """Take the next case that is ready for you. `turn` is null if there is none."""

    wait: float = Field(0, ge=0, le=60, description="Seconds to wait for a case.")
    lease_seconds: float = Field(
        60, ge=1, le=3600, description="How long the case stays yours after each request."
    )


class Leased(Request):
    lease: Annotated[str, Field(max_length=500, description="Exactly as the claim gave it.")]


class Renew(Leased):
    """Keep the case for longer. Every other request does so too."""


class CallTool(Leased):
    """Call one of the phase's tools. A refusal says what to correct, and the case stays yours."""

    tool: str = Field(max_length=200)
    arguments: Any = {}


class Finish(Leased):
    """End your turn with the phase's result, which must fit the claim's `result_schema`."""

    result: Any = None


class Fail(Leased):
    """End your turn without a result."""

    code: str = Field("failed", pattern=r"^[a-z][a-z0-9_]{0,63}$")
    message: str = Field(max_length=1000)
    then: Literal["retry", "park", "undo"] = Field(
        "retry", description="Use up an attempt, hand the case to a person, or give it up."
    )


class WaitFor(Leased):
    """End your turn, and have the case offered again when it is woken or `seconds` pass."""

    on: str = Field(pattern=r"^[a-z][a-z0-9_]{0,63}$", description="One word, such as 'stock'.")
    seconds: float | None = Field(None, ge=0, le=366 * 86_400)

    @field_validator("on")
    @classmethod
    def _not_the_engines(cls, on: str) -> str:
        if on in ("approval", "retry"):
            raise ValueError(f"Only phaseboard itself makes a case wait on {on!r}.")
        return on
