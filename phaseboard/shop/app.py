"""The order App: its workflows, tools and four agents, put together as anyone's would be."""

from functools import partial

from phaseboard import App
from phaseboard.ext.api import UploadPath
from phaseboard.shop import dashboard, jobs, schema
from phaseboard.shop.assistant.routes import assistant_routes
from phaseboard.shop.books.pages import books_pages
from phaseboard.shop.books.routes import books_routes
from phaseboard.shop.fulfillment.agent import fulfill
from phaseboard.shop.fulfillment.pages import fulfillment_pages
from phaseboard.shop.fulfillment.routes import fulfillment_routes
from phaseboard.shop.fulfillment.tools import FULFILLMENT_TOOLS
from phaseboard.shop.imports.pages import import_pages
from phaseboard.shop.imports.routes import import_routes
from phaseboard.shop.inventory.agent import release, reserve
from phaseboard.shop.inventory.pages import inventory_pages
from phaseboard.shop.inventory.routes import inventory_routes
from phaseboard.shop.inventory.tools import INVENTORY_TOOLS
from phaseboard.shop.invoices.pages import invoice_pages
from phaseboard.shop.invoices.routes import invoice_routes
from phaseboard.shop.orders.erasure import OrderEraser
from phaseboard.shop.orders.guards import admit_order, cancel_unless_shipped
from phaseboard.shop.orders.pages import order_pages
from phaseboard.shop.orders.routes import order_routes
from phaseboard.shop.orders.workflow import ORDER
from phaseboard.shop.payment.agent import collect, reverse
from phaseboard.shop.payment.ledger import PaymentLedger, open_ledger
from phaseboard.shop.payment.providers.choice import make_provider, require_stripe
from phaseboard.shop.payment.providers.provider import Provider
from phaseboard.shop.payment.routes import payment_webhooks
from phaseboard.shop.payment.tools import PAYMENT_TOOLS
from phaseboard.shop.refunds.agents import drop_rest, refund, restock, withdraw
from phaseboard.shop.refunds.credits import refuse_direct_submission, withdraw_unless_paying
from phaseboard.shop.refunds.pages import refund_pages
from phaseboard.shop.refunds.routes import refund_routes
from phaseboard.shop.refunds.tools import REFUND_TOOLS
from phaseboard.shop.refunds.workflows import WORKFLOWS
from phaseboard.shop.revisions.pages import revision_pages
from phaseboard.shop.revisions.routes import revision_routes
from phaseboard.shop.settings import ShopSettings
from phaseboard.shop.storefronts.routes import storefront_routes, storefront_webhooks
from phaseboard.shop.validation.agent import validate
from phaseboard.shop.validation.tools import VALIDATION_TOOLS

TOOLS = (*VALIDATION_TOOLS, *INVENTORY_TOOLS, *PAYMENT_TOOLS, *FULFILLMENT_TOOLS, *REFUND_TOOLS)


def order_app(settings: ShopSettings) -> App:
    app = App(ORDER, *WORKFLOWS.values(), tools=TOOLS, final_say=True)

    # The four agents, and what each does in the phases of an order.
    app.agent("validating", name="validation")(validate)
    app.agent("inventory_check", name="inventory")(reserve)
    app.agent("stock_release", name="inventory")(release)
    app.agent("payment_processing", name="payment")(collect)
    app.agent("payment_reversal", name="payment")(reverse)
    app.agent("fulfillment", name="fulfillment")(fulfill)
    app.before_submit(ORDER, partial(admit_order, settings))
    app.before_cancel(ORDER, cancel_unless_shipped)

    # Two of them also work the refunds, returns and cancelled rests.
    app.agent("receiving", name="inventory")(restock)
    app.agent("releasing", name="inventory")(drop_rest)
    for workflow in WORKFLOWS.values():
        app.agent("refunding", name="payment", workflow=workflow)(refund)
        app.agent("withdrawing", name="payment", workflow=workflow)(withdraw)
        app.before_submit(workflow, refuse_direct_submission)
        app.before_cancel(workflow, withdraw_unless_paying)

    # Routes are tried in order, so the busiest come first.
    app.add(order_routes, fulfillment_routes, inventory_routes, refund_routes, storefront_routes)
    app.add(books_routes, storefront_webhooks, import_routes, payment_webhooks, assistant_routes)
    app.add(
        order_pages, fulfillment_pages, inventory_pages, refund_pages, books_pages, import_pages
    )
    app.add(revision_routes, revision_pages, invoice_routes, invoice_pages)
    app.add(UploadPath("/v1/imports"), UploadPath("/imports"), OrderEraser())
    app.add(*schema.parts(settings.timezone), *jobs.parts(settings), *dashboard.parts(settings))

    app.provide(ShopSettings, lambda _: settings)
    app.provide(PaymentLedger, open_ledger)
    app.provide(Provider, make_provider)
    if settings.payments == "stripe":
        require_stripe(settings)
    if settings.model:
        from phaseboard.shop.assistant.app import with_assistant

        return with_assistant(app, settings)
    return app
