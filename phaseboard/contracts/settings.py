"""Settings, each of which is the variable PHASEBOARD_<FIELD>."""

import os
from collections.abc import Callable, Mapping
from typing import Self

from pydantic import BeforeValidator, ValidationError
from pydantic_settings import (
    BaseSettings,
    EnvSettingsSource,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
)

from phaseboard.contracts.errors import Invalid, Misconfigured
from phaseboard.contracts.variables import PREFIX, set_variables, variable_name


class Settings(BaseSettings):
    """The base of an App's settings. Each field is the variable PHASEBOARD_<FIELD>.

        class ClaimSettings(Settings):
            claim_limit: Decimal = Decimal(500)     # PHASEBOARD_CLAIM_LIMIT
            payroll_key: SecretStr | None = None    # its value is hidden in logs

        def make_app(settings: ClaimSettings) -> App: ...

    `phaseboard up --app claims:make_app` reads them, and hands them to that function. In a test,
    `ClaimSettings(claim_limit=10)` takes its arguments and defaults, and reads no variable.
    """

    # A value is text for its field to parse, not JSON: see `comma_list` and `from_text`.
    model_config = SettingsConfigDict(env_prefix=PREFIX, enable_decoding=False, frozen=True)

    @classmethod
    def from_environment(cls, variables: Mapping[str, str] | None = None) -> Self:
        """Read `os.environ`, or these variables in its place. An empty variable is not set.

        Raises Misconfigured, which names each wrong variable and never shows its value.
        """
        source = EnvSettingsSource(cls)
        source.env_vars = set_variables(os.environ if variables is None else variables)
        try:
            return cls(**source())
        except ValidationError as error:
            problems = (
                f"{variable_name(str(each['loc'][0])) if each['loc'] else 'Settings'}:"
                f" {each['msg'].removeprefix('Value error, ')}"
                for each in error.errors()
            )
            raise Misconfigured("bad_setting", "\n".join(problems)) from None

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        """Only the arguments, so that a developer's shell cannot change what a test sets up."""
        return (init_settings,)


def from_text(parse: Callable[[str], object]) -> BeforeValidator:
    """Parse a setting's text with a function, which may raise ValueError or Invalid.

    mode: Annotated[Literal["live", "test"], from_text(str.lower)] = "test"
    """

    def validate(value: object) -> object:
        try:
            return parse(value) if isinstance(value, str) else value
        except Invalid as error:
            raise ValueError(error.message) from None

    return BeforeValidator(validate)


def comma_list(text: str) -> list[str]:
    """The items of a setting that has commas or spaces between them.

    approvers: Annotated[list[str], from_text(comma_list)] = []
    """
    return text.replace(",", " ").split()
