"""What a person says about a file that the file does not say itself."""

from typing import Annotated, Literal
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from phaseboard.shop.orders.brief import Method
from phaseboard.shop.orders.model import Id
from phaseboard.shop.orders.money import Currency


def _text_encoding(name: str) -> str:
    try:
        "a".encode(name)
    except LookupError:
        raise ValueError("must be a text encoding, such as cp1251") from None
    return name


class Options(BaseModel):
    """Each field is the command's option of the same name. `columns` is `--map`."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    currency: Currency | None = Field(None, description="For rows that state none.")
    payment: Method | None = Field(None, description="For orders that state none.")
    source: Id | None = Field(None, description="The shop's name, put before each order id.")
    columns: dict[str, str] = Field(
        {}, description='Field to column heading. "" says that the file has no such column.'
    )
    decimal: Literal[".", ","] | None = Field(None, description="Settles numbers such as 1,250.")
    date_order: Literal["dmy", "mdy"] | None = Field(None, description="Settles 01/02/2026.")
    timezone: ZoneInfo = Field(ZoneInfo("UTC"), description="For times that state no offset.")
    sheet: str | None = Field(None, description="The workbook's sheet, if several would do.")
    encoding: Annotated[str, AfterValidator(_text_encoding)] | None = Field(
        None, description="For text that is neither Unicode nor Windows-1252."
    )
