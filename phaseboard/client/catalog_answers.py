"""The answers of the HTTP API for the catalog and its stock."""

from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict

from phaseboard.client.answers import Reason


class Stock(TypedDict):
    """A product's units. `awaited` is what orders queue for. All are None if it is not tracked."""

    on_hand: int | None
    reserved: int | None
    available: int | None
    awaited: int | None


class Product(Stock):
    """A product with its stock, as `client.products()` gives it."""

    sku: str
    name: str
    price: str
    currency: str
    tracked: bool


class ProductList(TypedDict):
    """Some products. Only a listing has `next`."""

    products: list[Product]
    next: NotRequired[str | None]


class ProductOutcome(TypedDict):
    """What became of one of a batch of products. An invalid one's `sku` is whatever was sent.

    One that is `stale` or `invalid` has an `error`, and has changed nothing. The others have
    `after`, and `before`, which is None for a new product. `count_left` says why `keep_stock` left
    a differing count alone: it has no date, or it was right at its date and stock has moved since.
    """

    sku: Any
    outcome: Literal["created", "updated", "unchanged", "stale", "invalid"]
    error: NotRequired[Reason]
    before: NotRequired[Product | None]
    after: NotRequired[Product]
    count_left: NotRequired[Literal["undated", "outdated"]]


class ProductOutcomes(TypedDict):
    """One for each of a batch, in its order."""

    results: list[ProductOutcome]


class CustomerStanding(TypedDict):
    """Whether a customer's orders are refused."""

    id: str
    blocked: bool


class Goods(TypedDict):
    """Some units of one product."""

    sku: str
    quantity: int


class NamedGoods(Goods):
    """Some units of one product, with its name in the catalog."""

    name: str
