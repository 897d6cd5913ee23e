"""What the shop adds to the dashboard besides its pages: files, links and panels."""

from pathlib import Path

from phaseboard.ext.pages import Assets, Display, NavLink, Panel
from phaseboard.shop.access import HANDLE_GOODS
from phaseboard.shop.books.dashboard import failed_check
from phaseboard.shop.books.operations import list_months
from phaseboard.shop.fulfillment.dashboard import held_orders
from phaseboard.shop.fulfillment.operations import list_picks
from phaseboard.shop.imports.uploads import list_imports
from phaseboard.shop.inventory.operations import list_products
from phaseboard.shop.invoices.operations import list_receivables
from phaseboard.shop.orders.dashboard import approval_grounds, order_detail
from phaseboard.shop.orders.model import normal_sku
from phaseboard.shop.orders.operations import submit_order
from phaseboard.shop.orders.workflow import ORDER
from phaseboard.shop.payment.dashboard import open_disputes, unsettled_orders
from phaseboard.shop.settings import ShopSettings

FEATURES = (
    "orders",
    "inventory",
    "payment",
    "fulfillment",
    "imports",
    "books",
    "invoices",
    "revisions",
)

LINKS = [
    NavLink("Pick and ship", "/shipping", list_picks, icon="box", group="Shop"),
    NavLink("Stock", "/stock", list_products, icon="shelf", group="Shop"),
    NavLink("Invoices", "/invoices", list_receivables, icon="coin", group="Shop"),
    NavLink("Books", "/books", list_months, icon="book", group="Shop"),
    NavLink("New order", "/new-order", submit_order, icon="plus", group="Shop"),
    NavLink("Upload", "/imports", list_imports, icon="upload", group="Shop"),
]
PANELS = [
    Panel("modes", "shop_modes.html"),
    Panel("banner", "books_banner.html", failed_check),
    Panel("inbox", "unknown_outcomes.html", unsettled_orders, counted_as="unsettled"),
    Panel("inbox", "disputes.html", open_disputes, counted_as="disputed"),
    Panel("inbox", "holds.html", held_orders, counted_as="on hold"),
    Panel("inbox", "books_findings.html", failed_check),
    Panel("empty_inbox", "payments_empty_inbox.html"),
    Panel("empty_board", "orders_empty_board.html", workflow=ORDER),
    Panel("list_header", "export_links.html", workflow=ORDER),
    Panel("list_actions", "orders_retry_all.html", workflow=ORDER),
    Panel("approval", "order_approval.html", approval_grounds, workflow=ORDER),
    Panel("case_main", "order.html", order_detail, workflow=ORDER),
    Panel("case_side", "order_side.html", order_detail, workflow=ORDER),
]


def parts(settings: ShopSettings) -> list[Assets | Display | NavLink | Panel]:
    constants = {"shop": settings, "HANDLE_GOODS": HANDLE_GOODS}
    assets = [Assets(Path(__file__).with_name(feature), constants) for feature in FEATURES]
    display = Display(
        ORDER,
        plural="orders",
        labels={"customer": "Customer", "sku": "SKU"},
        normalize={"sku": normal_sku},
        search_hint="Id, customer or SKU",
        time_zone=settings.timezone,
        roles={"warehouse": "ships and counts stock"},
    )
    return [*assets, display, *LINKS, *PANELS]
