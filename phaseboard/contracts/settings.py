"""Settings, each of which is the variable PHASEBOARD_<FIELD>."""

from collections.abc import Callable

from pydantic import BeforeValidator

from phaseboard.contracts.errors import Invalid


def from_text(parse: Callable[[str], object]) -> BeforeValidator:
    def validate(value: object) -> object:
        try:
            return parse(value) if isinstance(value, str) else value
        except Invalid as error:
            raise ValueError(error.message) from None

    return BeforeValidator(validate)
