"""Refuses a file of orders whose columns leave open what its orders are."""

import re

from phaseboard import Invalid
from phaseboard.shop.imports.files import columns
from phaseboard.shop.imports.files.sheet import Sheet

_NORTHWIND = {"orderid", "productid", "unitprice", "quantity", "discount"}
_LIKE_A_PRICE = re.compile("pri[cxj]|pre[icz]|cost|amount|rate|each|value|net|total")


def check_columns(sheet: Sheet) -> None:
    found = sheet.columns
    if columns.is_shopify(sheet.header):
        require_source(sheet.options.source, "Shopify")
    if "discount" in found:
        _settle_discount(sheet)
    if "discount_percent" in found and "discount_percent" not in sheet.mapped:
        heading = sheet.heading("discount_percent")
        if any(re.fullmatch(r"0?[.,]\d*[1-9]\d*", t) for t in sheet.column("discount_percent")):
            raise Invalid(
                "ambiguous_column",
                f"In {heading!r}, 0.1 could be 10% or 0.1%. Say which with "
                f"--map 'discount_rate={heading}' or --map 'discount_percent={heading}'.",
            )
    if not {"unit_price", "line_total"} & found.keys() and "unit_price" not in sheet.mapped:
        for heading in sheet.unread():
            if _LIKE_A_PRICE.search(columns.squash(heading)):
                raise Invalid(
                    "ambiguous_column",
                    f"No column is known to be the price, but {heading!r} may be. Use --map "
                    f"'unit_price={heading}', or --map unit_price= for the catalog's prices.",
                )
    require_currency(sheet)
    if sheet.options.payment is None and not found.keys() & {
        "payment_method",
        "financial_status",
    }:
        raise Invalid(
            "missing_option",
            "The file does not say how its orders are paid. Use --payment invoice, "
            "or --payment prepaid if the money has been taken.",
        )


def _settle_discount(sheet: Sheet) -> None:
    """A plain "Discount" of 0.15 could be 15% or 15 cents, off the line or the order."""
    given = {text for text in sheet.column("discount") if re.search("[1-9]", text)}
    fractions = all(re.fullmatch(r"0?[.,]\d+", text) for text in given)
    northwind = set(map(columns.squash, sheet.header)) == _NORTHWIND or _NORTHWIND.issubset(
        map(str.lower, sheet.header)
    )
    if not given:
        del sheet.columns["discount"]
    elif all(text.endswith("%") for text in given) or (fractions and northwind):
        sheet.rename("discount", "discount_rate")
    else:
        heading = sheet.heading("discount")
        raise Invalid(
            "ambiguous_column",
            f"The column {heading!r} holds {min(given)}, which can be read several ways. Use "
            f"--map 'FIELD={heading}', where FIELD is line_discount (an amount off the line), "
            "order_discount, discount_percent (15 is 15%) or discount_rate (0.15 is 15%).",
        )


def require_currency(sheet: Sheet) -> None:
    if "currency" not in sheet.columns and sheet.options.currency is None:
        raise Invalid(
            "missing_option", "The file has no currency column. Name one, as in --currency USD."
        )


def require_source(source: str | None, platform: str) -> str:
    if source is None:
        raise Invalid(
            "missing_option",
            f"This is a {platform} export, so name the shop with --source NAME. Keep to the name "
            "that its webhooks use, or the same order would come in twice.",
        )
    return source
