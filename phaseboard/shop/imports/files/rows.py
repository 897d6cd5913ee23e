"""From the rows of a table to orders."""

import re
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from phaseboard import Invalid
from phaseboard.ext.values import from_minor
from phaseboard.shop.imports.files import cells, columns
from phaseboard.shop.imports.files.cells import bad
from phaseboard.shop.imports.files.sheet import Record, Sheet
from phaseboard.shop.orders.model import MAX_LINES, MAX_QUANTITY, MAX_TEXT_LENGTH, Address, Order
from phaseboard.shop.orders.money import to_minor
from phaseboard.shop.storefronts import shopify, statuses

_LINE_FIELDS = frozenset({"sku", "product_id", "quantity", "name", *columns.LINE_AMOUNTS})
_RARE_LINE_FIELDS = frozenset(columns.LINE_AMOUNTS) - {"unit_price"}
_ENDINGS = {"shipped_at": "shipped", "cancelled_at": "cancelled", "test": "test"}
_STANDING_FIELDS = frozenset({*_ENDINGS, *statuses.STATUS_FIELDS})
_ADDRESS_FIELDS = {f"ship_{part}": part for part in Address.model_fields}
# A country alone is no address, and would hide that one is missing.
_PLACE_FIELDS = frozenset(_ADDRESS_FIELDS) - {"ship_country"}
_AMOUNT_FIELDS = {field: field.removeprefix("order_") for field in columns.ORDER_AMOUNTS}
_NORTHWIND = {"orderid", "productid", "unitprice", "quantity", "discount"}
_LIKE_A_PRICE = re.compile("pri[cxj]|pre[icz]|cost|amount|rate|each|value|net|total")


class OrderRows:
    """Builds an order from the rows that share its id."""

    def __init__(self, sheet: Sheet) -> None:
        self.sheet = sheet
        self.options = sheet.options
        self.is_shopify = columns.is_shopify(sheet.header)
        self._order_fields = [
            field for field in sheet.columns if field not in {*_LINE_FIELDS, "order_id"}
        ]
        self._check_columns()

    def id(self, text: str) -> str:
        number = shopify.number(text) if self.is_shopify else cells.identifier(text)
        return statuses.order_id(self.options.source, number)

    def order(self, order_id: str, indexes: Sequence[int]) -> Order:
        sheet = self.sheet
        if len(indexes) > MAX_LINES + 1:
            raise bad(f"The order has more than {MAX_LINES:,} lines.")
        records = sheet.records(indexes)
        if "total" in sheet.columns and len(records) > 1:
            self._take_line_totals(records)
        head = self._head(records)
        currency = sheet.currency(head.get("currency"))
        lines, line_tax = [], Decimal(0)
        for index, record in zip(indexes, records, strict=True):
            if _LINE_FIELDS.isdisjoint(record):
                continue
            try:
                lines.append(self._line(record, currency))
                if "line_tax" in record:
                    line_tax += sheet.amount(record, "line_tax", currency) or 0
            except Invalid as error:
                place = "" if index == indexes[0] else f"Line {sheet.lines[index]}: "
                raise bad(place + error.message) from None
        if not lines:
            raise bad("The order has no lines.")
        order = {"id": order_id, "currency": currency, "lines": lines}
        whole: dict[str, Any] = order | self._details(head) | self._payment(head)
        for field, name in _AMOUNT_FIELDS.items():
            if field in head:
                whole[name] = sheet.amount(head, field, currency)
        if line_tax and not whole.get("tax"):
            whole["tax"] = line_tax
        readings: list[dict[str, Any]] = [{}]
        if "taxes_included" in head:
            readings = [{"taxes_included": cells.flag(head["taxes_included"], "taxes_included")}]
        elif whole.get("tax") and "total" in whole:
            readings.append({"taxes_included": True})
        if self.is_shopify:
            readings = [one | other for one in shopify.discounts(whole) for other in readings]
        return statuses.first_that_adds_up(whole, readings)

    def _head(self, records: Sequence[Record]) -> dict[str, Any]:
        """What the rows say of the whole order, on one of them or alike on each."""
        head: dict[str, Any] = {}
        for field in self._order_fields:
            texts = {record[field] for record in records if field in record}
            if field not in columns.NUMBERS:
                texts = {text for text in texts if not cells.is_nothing(text)}
            if field == "placed_at" and texts:  # A long order is keyed in over several minutes.
                head[field] = min([self.sheet.moment(text, field) for text in texts])
            elif texts:
                head[field] = self._agreed(field, texts) if len(texts) > 1 else texts.pop()
        if "tax" in head and "total" not in head and "tax" not in self.sheet.mapped:
            heading = self.sheet.heading("tax")
            repeated = sum("tax" in record for record in records) > 1
            if repeated and re.search("[1-9]", head["tax"]) and not _is_of_order(heading):
                raise bad(
                    f"The tax of {head['tax']} on each line could be the line's or the order's. "
                    f"Say which with --map 'line_tax={heading}' or --map 'tax={heading}'."
                )
        return head

    def _agreed(self, field: str, texts: set[str]) -> str:
        def meaning(text: str) -> object:
            if field in columns.NUMBERS:
                return tuple(set(cells.readings(text)[0].values())) or text
            return cells.identifier(text) if field == "customer_id" else text.casefold()

        if len(set(map(meaning, texts))) == 1:
            return min(texts)
        hint = ""
        if field in ("tax", "total"):
            hint = f" If it is each line's, use --map 'line_{field}={self.sheet.heading(field)}'."
        shown = "" if field == "payment_token" else f" ({', '.join(sorted(texts)[:3])})"
        raise bad(f"The order's rows disagree on its {field}{shown}.{hint}")

    def _take_line_totals(self, records: Sequence[Record]) -> None:
        """A plain "Total" that is quantity times price on every row is not the order's."""
        if "total" in self.sheet.mapped or _is_of_order(self.sheet.heading("total"), "grand"):
            return
        for record in records:
            values = [
                cells.readings(record.get(f, ""))[0] for f in ("quantity", "unit_price", "total")
            ]
            mark = self.sheet.mark or "."
            quantity, price, total = (each.get(mark) for each in values)
            if quantity is None or price is None or total is None:
                return
            if abs(quantity * price - total) > Decimal("0.005"):
                return
        for record in records:
            del record["total"]

    def _line(self, record: Record, currency: str) -> dict[str, Any]:
        sheet = self.sheet
        sku = cells.sku(record)
        if "quantity" not in record:
            raise bad(f"{sku} has no quantity.")
        quantity = cells.whole_number(record["quantity"], "quantity", sheet.mark)
        if quantity < 0 and re.match(r"C(N|R)?\W?\d", record["order_id"], re.IGNORECASE):
            raise bad(f"This is a credit note, not an order: {sku} has quantity {quantity}.")
        if not 0 < quantity <= MAX_QUANTITY:
            limit = "above zero" if quantity <= 0 else f"at most {MAX_QUANTITY:,}"
            raise bad(f"{sku} has quantity {quantity}, and an order's must be {limit}.")
        price = sheet.amount(record, "unit_price", currency)
        if price is not None and price < 0:
            raise bad(f"{sku} has the price {price}, which is below zero.")
        line = {"sku": sku, "quantity": quantity, "unit_price": price}
        if "name" in record:
            line["name"] = record["name"][:MAX_TEXT_LENGTH]
        if not _RARE_LINE_FIELDS.isdisjoint(record):
            line["unit_price"], line["discount"] = self._priced(record, quantity, price, currency)
        return line

    def _priced(
        self, record: Record, quantity: int, price: Decimal | None, currency: str
    ) -> tuple[Decimal | None, Decimal]:
        """The line's price and the amount off it, checked against its stated total."""
        sheet = self.sheet
        off = sheet.amount(record, "line_discount", currency) or Decimal(0)
        total = sheet.amount(record, "line_total", currency)
        rate = (sheet.amount(record, "discount_percent", "%") or Decimal(0)) / 100
        if "%" in record.get("discount_rate", ""):
            rate = (sheet.amount(record, "discount_rate", "%") or Decimal(0)) / 100
        rate = rate or sheet.amount(record, "discount_rate", "%") or Decimal(0)
        if not 0 <= rate <= 1:
            raise bad(f"A discount of {rate:%} is not between 0% and 100%.")
        if price is None:
            if rate:
                raise bad("A discount given as a rate needs the line's unit_price.")
            return None if total is None else statuses.price_each(total + off, quantity), off
        gross = from_minor(to_minor(price, currency, quantity), currency)
        if rate and not off:
            off = gross - from_minor(to_minor(price * (1 - rate), currency, quantity), currency)
        if total is not None and to_minor(total, currency) != to_minor(gross - off, currency):
            raise bad(f"The line's total is {total}, but it comes to {gross - off}.")
        return price, off

    def _details(self, head: dict[str, Any]) -> dict[str, Any]:
        details = {"placed_at": head.get("placed_at")}
        if "customer_id" in head or "customer_name" in head or "email" in head:
            customer = cells.identifier(head.get("customer_id", "0"))
            details["customer"] = {
                "id": None if customer == "0" else customer,  # Shops number their guests 0.
                "name": head.get("customer_name"),
                "email": head.get("email"),
            }
        if not _PLACE_FIELDS.isdisjoint(head):
            details["ship_to"] = {part: head.get(field) for field, part in _ADDRESS_FIELDS.items()}
        return details

    def _payment(self, head: dict[str, Any]) -> dict[str, Any]:
        method, token = head.get("payment_method", "").lower(), head.get("payment_token")
        status, paid, held = None, None, False
        if not _STANDING_FIELDS.isdisjoint(head):
            facts = {fact: cells.happened(head.get(f), f) for f, fact in _ENDINGS.items()}
            facts["test"] |= self.is_shopify and shopify.is_test_gateway(method)
            status, paid, held = statuses.standing(
                {f: head.get(f) for f in statuses.STATUS_FIELDS}, facts
            )
        if paid or self.is_shopify:
            method, paid = "prepaid", bool(paid)
        elif method not in ("invoice", "prepaid") and not (method == "card" and token):
            if self.options.payment is None:
                raise bad(
                    f"The payment method is {method!r}. It must be invoice, prepaid, or card "
                    "with a payment_token. Correct it, or use --payment."
                )
            method = self.options.payment
        if held and method == "invoice":  # An invoice order would ship at once.
            method = "prepaid"
        payment: dict[str, Any] = {"method": method}
        if method == "card":
            payment["token"] = token
        elif method == "prepaid":
            payment["paid"] = paid is not False
        return {"payment": payment, "source_status": status}

    def _check_columns(self) -> None:
        sheet, found = self.sheet, self.sheet.columns
        if self.is_shopify:
            require_source(self.options.source, "Shopify")
        if "discount" in found:
            self._settle_discount()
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
        if self.options.payment is None and not found.keys() & {
            "payment_method",
            "financial_status",
        }:
            raise Invalid(
                "missing_option",
                "The file does not say how its orders are paid. Use --payment invoice, "
                "or --payment prepaid if the money has been taken.",
            )

    def _settle_discount(self) -> None:
        """A plain "Discount" of 0.15 could be 15% or 15 cents, off the line or the order."""
        sheet = self.sheet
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


def _is_of_order(heading: str, word: str = "total") -> bool:
    return "order" in heading.lower() or word in heading.lower()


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
