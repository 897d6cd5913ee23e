"""A delivery quote ("500 units, how soon?"): its table, tools and gates, for any agent."""

from collections.abc import Callable
from decimal import Decimal

from pydantic import BaseModel, Field

from phaseboard import (
    PARK,
    App,
    Call,
    Case,
    Final,
    Phase,
    Resources,
    Tools,
    Undo,
    Verdict,
    Workflow,
    tool,
)

from .warehouse import Order, Stock, Warehouse, price_and_date

AGENT_LIMIT = Decimal(5000)


class Request(BaseModel):
    sku: str
    units: int = Field(gt=0)


class Product(BaseModel):
    sku: str


class Nothing(BaseModel):
    pass


def order_id(case: Case[Request]) -> str:
    return f"{case.id}/{case.run}"


@tool(read_only=True)
def read_stock(product: Product, call: Call[Product]) -> Stock:
    """A product's available stock, lead time and price."""
    return call.use(Warehouse).stock(product.sku)


@tool(idempotent=True)
def write_order(order: Order, call: Call[Order]) -> Order:
    """Promise the customer these units by this date."""
    call.use(Warehouse).write(order_id(call.case), order)
    return order


@write_order.state_gate
def stock_is_unchanged(order: Order, call: Call[Order]) -> Verdict:
    available = call.use(Warehouse).stock(call.case.input.sku).available
    return order.stock_seen == available or "The stock has changed since it was read."


@write_order.check_gate
def as_computed(order: Order, call: Call[Order]) -> Order:
    request: Request = call.case.input
    return price_and_date(request.units, call.use(Warehouse).stock(request.sku), call.case.now)


@write_order.authority_gate
def within_limit(order: Order) -> Verdict:
    return order.total <= AGENT_LIMIT or f"It is worth {order.total}, above {AGENT_LIMIT}."


@write_order.lookup
def written_order(_: Order, call: Call[Order]) -> Order | None:
    """After a crash, the gates cannot tell: the order itself has changed the stock."""
    return call.use(Warehouse).orders().get(order_id(call.case))


@tool(read_only=True)
def find_order(_: Nothing, call: Call[Nothing]) -> Order | None:
    """The order that was written for this request."""
    return call.use(Warehouse).orders().get(order_id(call.case))


@tool(idempotent=True)
def release_order(_: Nothing, call: Call[Nothing]) -> None:
    """Withdraw this request's order, if there is one, and free its stock."""
    call.use(Warehouse).release(order_id(call.case))


quote = Workflow(
    "quote",
    input=Request,
    phases=[
        Phase(
            "quoting",
            tools=[read_stock, write_order],
            result=Order,
            edges=["confirming"],
            on_error="releasing",
            undo="releasing",
        ),
        # The customer is told what the records hold, never what an agent says that it wrote.
        Phase(
            "confirming",
            tools=[find_order],
            result=Order,
            edges=["ordered"],
            on_error="releasing",
            undo="releasing",
        ),
        Phase("releasing", tools=[release_order], edges=["declined"], on_error=PARK),
        Final("ordered"),
        Final("declined", failed=True),
    ],
)


def quote_app(open_warehouse: Callable[[Resources], Warehouse]) -> App:
    """All but the agent of "quoting", which may be plain code or a model."""
    app = App(quote)
    app.provide(Warehouse, open_warehouse)

    @app.agent("confirming", name="clerk")
    async def confirm(case: Case[Request], tools: Tools) -> Order:
        if order := await tools.call(find_order, Nothing()):
            return order
        raise Undo("no_order", "The agent wrote no order.")

    @app.agent("releasing", name="clerk")
    async def release(case: Case[Request], tools: Tools) -> None:
        await tools.call(release_order, Nothing())

    return app
