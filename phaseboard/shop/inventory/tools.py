"""Tools that reserve an order's stock and give it back."""

from pydantic import BaseModel

from phaseboard import Call, batch_tool
from phaseboard.shop.inventory.ledger import Warehouse, in_one_transaction
from phaseboard.shop.inventory.units import Units
from phaseboard.shop.orders.brief import OrderBrief
from phaseboard.shop.orders.model import Order
from phaseboard.shop.orders.workflow import ThisOrder, order_brief
from phaseboard.shop.payment.ledger import PaymentLedger
from phaseboard.shop.settings import ShopSettings


class Reservation(BaseModel):
    units: Units


class Release(BaseModel):
    units: Units
    cancelled: bool


def units_of(order: Order | OrderBrief) -> Units:
    """What must leave the warehouse, by SKU. Nothing, if the source has shipped it already."""
    units: Units = {}
    for line in () if order.source_status else order.lines:
        units[line.sku] = units.get(line.sku, 0) + line.quantity
    return units


@batch_tool(local=True)
async def reserve_stock(calls: list[Call[Reservation]]) -> list[BaseException | None]:
    """Reserve all of these units for the order, or none."""
    may_wait = calls[0].use(ShopSettings).short_stock == "wait"
    restored_ms = await calls[0].use(PaymentLedger).restored_ms()

    def reserve(warehouse: Warehouse, call: Call[Reservation]) -> None:
        case, order = call.case, order_brief(call.case)
        first = warehouse.order(case.id, case.run).wanted is None
        warehouse.reserve(case.id, case.run, call.args.units, may_wait, _intangible(order))
        placed = None if order.replaces else order.placed_at
        if restored_ms and first and placed and placed.timestamp() * 1000 < restored_ms:
            warehouse.hold_if_resent(warehouse.order(case.id, case.run), restored_ms)

    return await in_one_transaction(
        calls, reserve, (sku for call in calls for sku in call.args.units)
    )


@reserve_stock.check_gate
async def matches_the_order(_: Reservation, call: Call[Reservation]) -> dict[str, Units]:
    return {"units": units_of(order_brief(call.case))}


@batch_tool(local=True)
async def release_stock(calls: list[Call[ThisOrder]]) -> list[Release | BaseException]:
    """Give back what the order holds, and refuse any reservation that comes late."""

    def release(warehouse: Warehouse, call: Call[ThisOrder]) -> Release:
        order = warehouse.release(call.case.id, call.case.run)
        return Release(units=order.held, cancelled=order.cancelled)

    return await in_one_transaction(calls, release)


INVENTORY_TOOLS = (reserve_stock, release_stock)


def _intangible(order: OrderBrief) -> list[str] | None:
    if skus := {line.sku for line in order.lines if not line.ships}:
        return sorted(skus - {line.sku for line in order.lines if line.ships})
    return None
