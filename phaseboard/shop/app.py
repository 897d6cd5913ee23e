"""The order App: the workflow, its tools and its four agents, put together as anyone's would be."""

import re
from importlib.util import find_spec

import sqlalchemy as sa

from phaseboard.blackboard.outbox import Outbox
from phaseboard.contracts.errors import Invalid, Misconfigured, Outage
from phaseboard.engine.app import App
from phaseboard.phases.case import Case
from phaseboard.shop import dashboard, jobs, schema
from phaseboard.shop.assistant.routes import router as assistant_routes
from phaseboard.shop.fulfillment import agent as fulfillment
from phaseboard.shop.fulfillment import tools as shipments
from phaseboard.shop.fulfillment.pages import pages as fulfillment_pages
from phaseboard.shop.fulfillment.routes import router as fulfillment_routes
from phaseboard.shop.imports.pages import pages as imports_pages
from phaseboard.shop.imports.routes import router as imports_routes
from phaseboard.shop.inventory import agent as inventory
from phaseboard.shop.inventory import tools as stock
from phaseboard.shop.inventory.ledger import Warehouse
from phaseboard.shop.inventory.routes import router as inventory_routes
from phaseboard.shop.orders.erasure import OrderEraser
from phaseboard.shop.orders.model import Order
from phaseboard.shop.orders.pages import pages as orders_pages
from phaseboard.shop.orders.routes import router as orders_routes
from phaseboard.shop.orders.workflow import ORDER
from phaseboard.shop.payment import agent as payment
from phaseboard.shop.payment import tools as payments
from phaseboard.shop.payment.ledger import PaymentLedger
from phaseboard.shop.payment.providers.provider import Provider
from phaseboard.shop.payment.providers.sandbox import Sandbox
from phaseboard.shop.payment.routes import router as payment_routes
from phaseboard.shop.policy import Policy
from phaseboard.shop.refunds import agents as after_sale
from phaseboard.shop.refunds import tools as credits
from phaseboard.shop.refunds.credits import cancel_order, withdraw_unless_paying
from phaseboard.shop.refunds.routes import router as refunds_routes
from phaseboard.shop.refunds.workflows import WORKFLOWS
from phaseboard.shop.settings import ShopSettings
from phaseboard.shop.storefronts.routes import router as storefronts_routes
from phaseboard.shop.validation import agent as validation
from phaseboard.shop.validation import tools as catalog
from phaseboard.storage.database import Database
from phaseboard.tools.call import Resources

TOOLS = (
    catalog.check_order,
    catalog.apply_discount,
    stock.reserve_stock,
    stock.release_stock,
    payments.charge_card,
    payments.record_payment,
    payments.reverse_payment,
    shipments.ship_order,
    shipments.get_order_status,
    credits.pay_credit,
    credits.withdraw_credit,
    credits.receive_return,
    credits.release_rest,
    credits.count_refunds_in_flight,
)


def order_app(settings: ShopSettings) -> App:
    app = App(ORDER, *WORKFLOWS.values(), tools=TOOLS, final_say=True)
    app.agent("validating", name="validation")(validation.validate)
    app.agent("inventory_check", name="inventory")(inventory.reserve)
    app.agent("stock_release", name="inventory")(inventory.release)
    app.agent("payment_processing", name="payment")(payment.collect)
    app.agent("payment_reversal", name="payment")(after_sale.reverse_what_is_left)
    app.agent("fulfillment", name="fulfillment")(fulfillment.fulfill)
    app.agent("receiving", name="inventory")(after_sale.receive)
    app.agent("releasing", name="inventory")(after_sale.release)
    for workflow in WORKFLOWS.values():
        app.agent("refunding", name="payment", workflow=workflow)(after_sale.refund)
        app.agent("withdrawing", name="payment", workflow=workflow)(after_sale.withdraw)
        app.before_submit(workflow, _opened_through_its_order)
        app.before_cancel(workflow, withdraw_unless_paying)
    # Routes are tried in order, so the busiest come first.
    app.add(orders_routes, inventory_routes, fulfillment_routes, refunds_routes)
    app.add(storefronts_routes, imports_routes, payment_routes, assistant_routes, OrderEraser())
    app.add(orders_pages, fulfillment_pages, imports_pages)
    app.add(*schema.parts(settings), *jobs.parts(settings), *dashboard.parts(settings))
    app.provide(Policy, lambda _: settings)
    app.provide(ShopSettings, lambda _: settings)
    app.provide(PaymentLedger, lambda resources: PaymentLedger(resources.use(Database)))
    app.provide(Provider, _provider)
    if settings.payments == "stripe":
        _require_stripe(settings)

    def admit(case_id: str, order: Order) -> None:
        if case_id != order.id:
            raise Invalid("invalid_id", "An order's case must have the order's own id.")
        if order.replaces:
            message = "To replace an order, post to its /revisions, which also cancels it."
            raise Invalid("use_revisions", message)
        if order.payment.method == "card" and not settings.payments:
            message = "No payment provider is set, so cards cannot be charged."
            raise Invalid("no_provider", f"{message} Set PHASEBOARD_PAYMENTS.")

    app.before_submit(ORDER, admit)
    app.before_cancel(ORDER, _cancel_unless_shipped)
    if settings.model:
        from phaseboard.shop.assistant.app import with_assistant

        return with_assistant(app, settings)
    return app


def _opened_through_its_order(*_: object) -> None:
    message = "Post to the order's /refunds, /returns or /cancel-rest, which check what is left."
    raise Invalid("use_order_route", message)


def _require_stripe(settings: ShopSettings) -> None:
    key = settings.stripe_key.get_secret_value() if settings.stripe_key else ""
    if not re.fullmatch(r"[sr]k_(test|live)_\w+", key, re.ASCII):
        message = "Set PHASEBOARD_STRIPE_KEY to a secret or restricted key: sk_… or rk_…."
        raise Misconfigured("bad_setting", message)
    if not (find_spec("stripe") and find_spec("aiohttp")):
        message = "Stripe needs the 'stripe' extra of phaseboard, which is not installed."
        raise Misconfigured("missing_extra", message)


def _provider(resources: Resources) -> Provider:
    settings, database = resources.use(ShopSettings), resources.use(Database)
    if settings.payments == "sandbox":
        return Sandbox(database)
    if settings.payments == "stripe" and settings.stripe_key:
        from phaseboard.shop.payment.providers.stripe import Stripe

        return Stripe(settings.stripe_key.get_secret_value(), database, settings.stripe_url)
    raise Outage("no_provider", "This process has no payment provider. Set PHASEBOARD_PAYMENTS.")


def _cancel_unless_shipped(conn: sa.Connection, outbox: Outbox, case: Case) -> list[str]:
    warehouse = Warehouse(conn, outbox, [case.id])
    passed = cancel_order(conn, outbox, warehouse, warehouse.order(case.id, case.run))
    warehouse.save()
    return passed
