"""The shop: the order App and its commands.

`phaseboard --help` imports this module, so the App itself loads on first use.
"""

from typing import TYPE_CHECKING

from phaseboard.ext.commands import Command, Commands

if TYPE_CHECKING:
    from phaseboard.shop.app import order_app
else:

    def __getattr__(name: str) -> object:
        if name != "order_app":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from phaseboard.shop.app import order_app

        return order_app


__all__ = ["COMMANDS", "order_app"]


def _command(name: str, function: str, help: str, replaces: bool = False) -> Command:
    """`function` is FEATURE:NAME, for one in that feature's commands.py."""
    return Command(name, f"{__name__}.{function.replace(':', '.commands:')}", help, replaces)


COMMANDS = Commands(
    {
        "Files": [
            _command("import products", "imports:products", "Load a catalog and its stock."),
            _command(
                "import orders", "imports:orders", "Submit a file of orders. Safe to run twice."
            ),
            _command(
                "import shipments",
                "fulfillment:import_shipments",
                "Record shipments from a carrier's file. Safe to run twice.",
            ),
            _command("draft products", "imports:draft", "Draft a catalog from a file of orders."),
        ],
        "With a language model": [
            _command(
                "draft order", "assistant:draft", "Draft an order from free text or an email."
            ),
            _command("ask", "assistant:ask", "Answer a customer's question about an order."),
        ],
        "Orders and other cases": [
            _command("list", "orders:list_orders", "List orders, newest first.", replaces=True),
            _command("show", "orders:show", "Show an order and its history.", replaces=True),
            _command(
                "cancel", "orders:cancel", "Cancel an order that has not shipped.", replaces=True
            ),
            _command(
                "retry",
                "orders:retry",
                "Let a parked order go on, or run a failed one again.",
                replaces=True,
            ),
        ],
        "The warehouse": [
            _command("picks", "fulfillment:picks", "List what to pick and where to send it."),
            _command("ship", "fulfillment:ship", "Record that an order, or part of one, has left."),
            _command("tracking", "fulfillment:tracking", "Correct a shipment's tracking."),
            _command("stock", "inventory:stock", "List products and their stock."),
            _command("receive", "inventory:receive", "Add a delivery to the stock."),
            _command("count", "inventory:count", "Set a product's stock to what you counted."),
            _command("adjust", "inventory:adjust", "Add to a product's stock, or take from it."),
        ],
        "Putting orders right": [
            _command("address", "orders:address", "Show or correct where an order ships to."),
            _command(
                "revise", "revisions:revise", "Replace an unshipped order by one with other lines."
            ),
            _command("paid", "orders:paid", "Mark an order that waits for its money as paid."),
            _command(
                "retry-all",
                "orders:retry_all",
                "Retry every order that failed or parked for a reason.",
            ),
            _command("dismiss-order", "orders:dismiss", "Give up failed orders for good."),
            _command("holds", "fulfillment:holds", "List the orders that are kept from shipping."),
            _command("release", "fulfillment:release", "Let orders on hold ship as they stand."),
        ],
        "After the sale": [
            _command("refund", "refunds:refund", "Give back part or all of an order's money."),
            _command("return", "refunds:take_return", "Take goods back."),
            _command(
                "cancel-rest", "refunds:cancel_rest", "Cancel what has not shipped of an order."
            ),
        ],
        "The books": [
            _command("receivables", "invoices:receivables", "List who owes what, and since when."),
            _command("payment", "invoices:payment", "Record money received for an invoice."),
            _command("months", "books:months", "List what each month came to."),
            _command(
                "close-month", "books:close_month", "Close a month, so that it never changes."
            ),
            _command("export payments", "books:export_payments", "Write sales and credits."),
            _command("export lines", "books:export_lines", "Write the same, line by line."),
            _command("export tax", "books:export_tax", "Write the tax by country and rate."),
            _command("export received", "books:export_received", "Write what came for invoices."),
            _command("export orders", "books:export_orders", "Write orders as CSV or JSON Lines."),
            _command("export stock", "books:export_stock", "Write the catalog and its stock."),
            _command(
                "reconcile", "books:reconcile", "Compare orders, stock, payments and the provider."
            ),
        ],
    },
    workflow="order",
    demo="phaseboard.shop.demo:DEMO",
)
