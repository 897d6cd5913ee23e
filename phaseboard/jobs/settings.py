"""The settings of jobs. Each field is the variable PHASEBOARD_<FIELD>."""

from importlib.metadata import distributions
from typing import Annotated

from pydantic import AfterValidator, AnyHttpUrl, Field, IPvAnyNetwork

from phaseboard.contracts.settings import Settings, comma_list, from_text


def _headers(value: str) -> dict[str, str]:
    pairs = [each.partition("=") for each in value.split(",")]
    if not (value.isascii() and value.isprintable() and all(all(pair) for pair in pairs)):
        raise ValueError("write them as NAME=VALUE, with commas between")
    return {name.strip(): text.strip() for name, _, text in pairs}


def _installed(url: AnyHttpUrl) -> AnyHttpUrl:
    if not any(distributions(name="opentelemetry-proto")):
        raise ValueError("traces need the 'tracing' extra of phaseboard, which is not installed")
    return url


class JobSettings(Settings):
    # RQ cannot work on Redis Cluster. This Redis needs no persistence: SQL has every job.
    jobs_redis_url: str | None = Field(None, repr=False)
    # Addresses and networks that webhooks may reach although they are private, or without TLS.
    webhook_networks: Annotated[list[IPvAnyNetwork], from_text(comma_list)] = Field([])
    # An OTLP/HTTP collector, such as http://localhost:4318/v1/traces, and headers to send it.
    traces_url: Annotated[AnyHttpUrl, AfterValidator(_installed)] | None = Field(None, repr=False)
    traces_headers: Annotated[dict[str, str], from_text(_headers)] = Field({}, repr=False)
