"""The client's calls for the catalog and its stock."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import cast

from phaseboard.client.catalog_answers import CustomerStanding, Product, ProductOutcome, Stock
from phaseboard.client.connection import Amount, Connection, Document, given, path


class CatalogCalls(Connection):
    """A part of `Client`."""

    def put_product(
        self, sku: str, *, name: str, price: Amount, currency: str, tracked: bool | None = None
    ) -> Product:
        """Add a product, or change its description. One that is not `tracked` never runs out.

        client.put_product("MUG", name="Mug", price="12.50", currency="USD")
        """
        body = given(name=name, price=price, currency=currency, tracked=tracked)
        return cast(Product, self.request("PUT", path("products", sku), body))

    def put_products(
        self, products: Sequence[Document], *, force: bool = False, dry_run: bool = False
    ) -> list[ProductOutcome]:
        """Save up to 1,000, each whole or not at all. A `dry_run` only says what would happen.

        `force` takes a stock count that is older than the last movement.

        mug = {"sku": "MUG", "name": "Mug", "price": "12.50", "currency": "USD", "on_hand": 40}
        [saved] = client.put_products([mug])
        """
        body = given(products=products, force=force, dry_run=dry_run or None)
        return list(self._post(path("products", "batch"), body)["results"])

    def lookup_products(self, skus: Iterable[str]) -> list[Product]:
        """The products that exist among up to 1,000 SKUs.

        known = {product["sku"] for product in client.lookup_products(["MUG", "TEA"])}
        """
        return list(self._post(path("products", "lookup"), {"skus": list(skus)})["products"])

    def stock(self, sku: str) -> Stock:
        """A product's units on hand, reserved and available.

        client.stock("MUG")["available"]
        """
        return cast(Stock, self.request("GET", path("stock", sku)))

    def adjust_stock(self, sku: str, quantity: int, *, id: str, reason: str) -> Stock:
        """Add a signed quantity to what is on hand, once per `id`.

        client.adjust_stock("MUG", -2, id="damage-17", reason="Dropped")
        """
        body = {"id": id, "quantity": quantity, "reason": reason}
        return cast(Stock, self._post(path("stock", sku, "adjustments"), body))

    def products(self, *, q: str | None = None, short: bool = False) -> Iterator[Product]:
        """The catalog by SKU. `q` is part of a SKU or a name.

        `short` keeps the products that are sold out or waited for:

            to_buy = [product["sku"] for product in client.products(short=True)]
        """
        return self.pages(path("products"), "products", {"q": q, "short": short})

    def receive(self, lines: Sequence[Document], *, id: str) -> list[Product]:
        """Add a delivery of `{sku, quantity}` lines to the stock, once per `id`.

        client.receive([{"sku": "MUG", "quantity": 40}], id="delivery-88")
        """
        return list(self._post(path("receipts"), {"id": id, "lines": lines})["products"])

    def count_stock(
        self, sku: str, on_hand: int, *, counted_at: datetime | None = None, force: bool = False
    ) -> Product:
        """Set what is on hand. Refused as `stale` if the stock has moved since `counted_at`.

        client.count_stock("MUG", 38)
        """
        body = given(on_hand=on_hand, counted_at=counted_at, force=force)
        return cast(Product, self.request("POST", path("stock", sku, "counts"), body))

    def put_customer(self, id: str, *, blocked: bool) -> CustomerStanding:
        """Block a customer's orders, or allow them again. `id` may be an email address.

        client.put_customer("c7", blocked=True)
        """
        body = {"blocked": blocked}
        return cast(CustomerStanding, self.request("PUT", path("customers", id), body))
