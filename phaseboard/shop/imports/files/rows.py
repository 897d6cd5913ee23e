"""From the rows of a table to orders."""

import re
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from phaseboard import Invalid
from phaseboard.ext.values import from_minor
from phaseboard.shop.imports.files import cells, columns
from phaseboard.shop.imports.files.cells import bad
from phaseboard.shop.imports.files.details import Details, charged
from phaseboard.shop.imports.files.order_columns import check_columns
from phaseboard.shop.imports.files.sheet import Record, Sheet
from phaseboard.shop.imports.files.taxes import with_taxes
from phaseboard.shop.orders.model import MAX_LINES, MAX_QUANTITY, MAX_TEXT_LENGTH, Address, Order
from phaseboard.shop.orders.money import to_minor
from phaseboard.shop.storefronts import shopify, shopify_payload, statuses

_LINE_FIELDS = frozenset({"sku", "product_id", "quantity", "name", *columns.LINE_AMOUNTS})
_RARE_LINE_FIELDS = frozenset(columns.LINE_AMOUNTS) - {"unit_price"}
_ENDINGS = {"shipped_at": "shipped", "cancelled_at": "cancelled", "test": "test"}
_STANDING_FIELDS = frozenset({*_ENDINGS, *statuses.STATUS_FIELDS})
_ADDRESS_FIELDS = {
    field: part
    for part in Address.model_fields
    if (field := f"ship_{part}") not in columns.OPTIONAL
}
# A country alone is no address, and would hide that one is missing.
_PLACE_FIELDS = frozenset(_ADDRESS_FIELDS) - {"ship_country"}
_AMOUNT_FIELDS = {field: field.removeprefix("order_") for field in columns.ORDER_AMOUNTS}


class OrderRows:
    """Builds an order from the rows that share its id."""

    def __init__(self, sheet: Sheet) -> None:
        self.sheet = sheet
        self.options = sheet.options
        self.is_shopify = columns.is_shopify(sheet.header)
        self._order_fields = [
            f for f in sheet.columns if f not in {*_LINE_FIELDS, *columns.OPTIONAL, "order_id"}
        ]
        check_columns(sheet)
        self.details = Details(sheet)
        self._has_details = not columns.OPTIONAL.isdisjoint(sheet.columns)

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
        lines, line_records, tips, line_tax = [], [], [], Decimal(0)
        for index, record in zip(indexes, records, strict=True):
            if _LINE_FIELDS.isdisjoint(record):
                continue
            try:
                if self.is_shopify and (tip := self._tip(record, currency)):
                    tips.append(shopify.tip(tip))
                    continue
                lines.append(self._line(record, currency))
                line_records.append(record)
                if "line_tax" in record:
                    line_tax += sheet.amount(record, "line_tax", currency) or 0
            except Invalid as error:
                place = "" if index == indexes[0] else f"Line {sheet.lines[index]}: "
                raise bad(place + error.message) from None
        if not lines:
            raise bad("The order has no lines.")
        whole: dict[str, Any] = {"id": order_id, "currency": currency, "lines": lines}
        whole |= self._who_and_where(head) | self._payment(head) | {"charges": tips}
        for field, name in _AMOUNT_FIELDS.items():
            if field in head:
                whole[name] = sheet.amount(head, field, currency)
        if line_tax and not whole.get("tax"):
            whole["tax"] = line_tax
        if self._has_details:
            self.details.add_parcel(whole, records)
            order = self.details.with_payment(self._with_charges(whole, head, records), records)
        else:
            order = statuses.first_that_adds_up(whole, self._readings(whole, head))
        if self._has_details or "line_tax" in sheet.columns:
            order = with_taxes(order, self.details, records, line_records)
        return order

    def _with_charges(
        self, whole: dict[str, Any], head: dict[str, Any], records: Sequence[Record]
    ) -> Order:
        """A further charge counts if --map names it, or if the stated total needs it."""
        amounts = self.details.charges(whole, records)
        named = {field: amount for field, amount in amounts.items() if field in self.sheet.mapped}
        ways = [(named, "tax" not in head)]
        if amounts and "total" in whole:
            ways += [(amounts, False), (amounts, True)]
        orders = [whole | charged(whole, counted, more_tax=more) for counted, more in ways]
        order = statuses.first_that_adds_up(
            {}, [each | reading for each in orders for reading in self._readings(each, head)]
        )
        if len(order.charges) == len(orders[0]["charges"]):
            for field in sorted(amounts.keys() - named.keys() - {"shipping_tax"}):
                self.details.leave_out(field, f"The total does not count its {field}.")
        return order

    def _readings(self, whole: dict[str, Any], head: dict[str, Any]) -> list[dict[str, Any]]:
        readings: list[dict[str, Any]] = [{}]
        if "taxes_included" in head:
            readings = [{"taxes_included": cells.flag(head["taxes_included"], "taxes_included")}]
        elif whole.get("tax") and "total" in whole:
            readings.append({"taxes_included": True})
        if self.is_shopify:
            readings = [one | other for one in shopify.discounts(whole) for other in readings]
        return readings

    def _tip(self, record: Record, currency: str) -> Decimal | None:
        """Shopify exports a tip as a line."""
        is_tip = record.get("name") == shopify_payload.TIP and "sku" not in record
        if is_tip and not self.details.flag(record, "requires_shipping"):
            return self.sheet.amount(record, "unit_price", currency)
        return None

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
        line = self.details.of_line(record) if self._has_details else {}
        if line and line["custom"] and "sku" not in record and "product_id" not in record:
            sku = record.get("name", "The custom item")
        else:
            sku = line["sku"] = cells.sku(record)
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
        line["quantity"], line["unit_price"] = quantity, price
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

    def _who_and_where(self, head: dict[str, Any]) -> dict[str, Any]:
        details: dict[str, Any] = {"placed_at": head.get("placed_at")}
        if "customer_id" in head or "customer_name" in head or "email" in head:
            customer = cells.identifier(head.get("customer_id", "0"))
            details["customer"] = {
                "id": None if customer == "0" else customer,  # Shops number their guests 0.
                "name": head.get("customer_name"),
                "email": head.get("email"),
            }
        if not _PLACE_FIELDS.isdisjoint(head):
            details["ship_to"] = {part: head.get(field) for field, part in _ADDRESS_FIELDS.items()}
        elif "ship_country" in head:
            details["customer"] = details.get("customer", {}) | {"country": head["ship_country"]}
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


def _is_of_order(heading: str, word: str = "total") -> bool:
    return "order" in heading.lower() or word in heading.lower()
