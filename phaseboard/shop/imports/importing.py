"""Takes a file that has been read into the shop: catalog check, batches, waiting and the report."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from decimal import Decimal
from typing import Any, Protocol, TypeVar

from phaseboard import Invalid
from phaseboard.ext.values import from_minor
from phaseboard.shop.imports.changes import ProductChange, change_of, differs, reading_order
from phaseboard.shop.imports.files import Entry, OrderFile, ProductEntry, ProductFile
from phaseboard.shop.orders.model import Order, Product
from phaseboard.shop.orders.pricing import price

BATCH = 500
BATCH_LINES = 5_000  # Keeps a request of long orders small. A longer order travels alone.
WAIT_SECONDS = 1  # How often progress is reported while waiting.
SETTLED = ("done", "waiting", "parked")

Item = TypeVar("Item")
Document = Mapping[str, Any]
Progress = Callable[[str, int, int], None]  # The stage, how many are through it, and of how many.


class Shop(Protocol):
    """The part of the HTTP API that an import uses. `phaseboard.client.Client` is one."""

    def lookup_products(self, skus: Iterable[str]) -> Sequence[Document]: ...
    def put_products(
        self, products: Sequence[Document], *, force: bool, dry_run: bool
    ) -> Sequence[Document]: ...
    def submit_orders(self, orders: Sequence[Document]) -> Sequence[Document]: ...
    def report_orders(
        self, orders: Sequence[Document], *, source: bool, changed: Sequence[str]
    ) -> Sequence[Document]: ...
    def lookup_orders(self, ids: Iterable[str], *, wait: float | None) -> Sequence[Document]: ...


@dataclass(frozen=True, slots=True)
class Problem:
    id: str
    line: int
    reason: str


@dataclass
class ProductReport:
    outcomes: Counter[str] = field(default_factory=Counter)  # created, updated, unchanged
    rejected: list[Problem] = field(default_factory=list)
    stale: int = 0  # Those of the rejected whose count is older than the stock's last movement.
    changes: list[ProductChange] = field(default_factory=list)  # With the counts left alone.

    def counts_left(self) -> dict[str, int]:
        left = Counter(change["count_left"] for change in self.changes)
        return {"undated": left["undated"], "outdated": left["outdated"]}


@dataclass
class OrderReport:
    accepted: int = 0
    duplicates: int = 0
    updated: int = 0  # Those of the duplicates that the file shows as paid, cancelled or shipped.
    rejected: list[Problem] = field(default_factory=list)
    # The rest is known only after waiting, or is foreseen by a dry run.
    outcomes: Counter[str] = field(default_factory=Counter)
    totals: dict[str, Decimal] = field(default_factory=dict)  # Of the confirmed, by currency.
    failed: list[Problem] = field(default_factory=list)  # Accepted, then failed or parked.

    def confirm(self, currency: str, total: Decimal) -> None:
        self.outcomes["confirmed"] += 1
        self.totals[currency] = self.totals.get(currency, 0) + total


def import_products(
    shop: Shop,
    file: ProductFile,
    progress: Progress,
    *,
    counted_at: datetime | None = None,
    set_stock: bool = False,
    force: bool = False,
    dry_run: bool = False,
) -> ProductReport:
    """A known product takes an undated count only as of `counted_at`, or now with `set_stock`."""
    report, done = ProductReport(), 0
    for batch in _batches(file):
        done += len(batch)
        report.rejected += [Problem(e.id, e.line, e.reason or "") for e in batch if not e.product]
        good = [entry for entry in batch if entry.product]
        known = {each["sku"]: each for each in shop.lookup_products(entry.id for entry in good)}
        good = [_completed(entry, known.get(entry.id)) for entry in good]
        bodies = [_product(entry, counted_at, set_stock) for entry in good]
        results = shop.put_products(bodies, force=force, dry_run=dry_run) if good else []
        for entry, result in zip(good, results, strict=True):
            if result["outcome"] in ("stale", "invalid"):
                report.stale += result["outcome"] == "stale"
                report.rejected.append(Problem(entry.id, entry.line, _why(result)))
            else:
                report.outcomes[result["outcome"]] += 1
                change = change_of(result, entry.line, entry.on_hand)
                if differs(change) or change["count_left"]:
                    report.changes.append(change)
        progress("checking" if dry_run else "saving", done, len(file))
    report.changes.sort(key=reading_order)
    report.rejected.sort(key=lambda problem: problem.line)
    return report


def import_orders(
    shop: Shop, file: OrderFile, progress: Progress, *, wait: bool = False, dry_run: bool = False
) -> OrderReport:
    """Safe to repeat: an order that the shop already has counts as a duplicate."""
    report, catalog, done = OrderReport(), _Catalog(shop), 0
    lines: dict[str, int] = {}  # Each order that the shop has, and its place in the file.
    for batch in _batches(file, lambda entry: len(entry.order.lines) if entry.order else 1):
        done += len(batch)
        catalog.fetch(line.sku for entry in batch if entry.order for line in entry.order.lines)
        good: list[tuple[int, Order]] = []
        for entry in batch:
            if reason := catalog.objection(entry):
                report.rejected.append(Problem(entry.id, entry.line, reason))
            elif entry.order:
                good.append((entry.line, entry.order))
        if not dry_run:
            changed = [entry.id for entry in batch if entry.code == "changed_at_source"]
            _submit(shop, good, changed, bool(file.source), lines, report)
        elif good:
            _foresee_orders(shop, good, catalog, lines, report)
        progress("checking" if dry_run else "submitting", done, len(file))
    report.rejected.sort(key=lambda problem: problem.line)
    if wait and not dry_run:
        _wait(shop, lines, report, progress)
    return report


class _Catalog:
    """The products that the file has named so far, each fetched once."""

    def __init__(self, shop: Shop) -> None:
        self.products: dict[str, Product] = {}
        self._available: dict[str, int] = {}
        self._asked: set[str] = set()
        self._shop = shop

    def fetch(self, skus: Iterable[str]) -> None:
        for batch in _batches(set(skus) - self._asked):
            self._asked.update(batch)
            for found in self._shop.lookup_products(batch):
                product = self.products[found["sku"]] = _as_product(found)
                if product.tracked:
                    self._available[product.sku] = found["available"]

    def objection(self, entry: Entry) -> str | None:
        """An order that is bound to fail is kept back, so that its id stays free."""
        try:
            if entry.order:
                price(entry.order, self.products)
        except Invalid as error:
            return error.message
        return entry.reason

    def take(self, order: Order) -> str | None:
        """Count the order's units as gone, or say which are short."""
        needs: Counter[str] = Counter()
        for line in order.lines:
            if line.sku in self._available:
                needs[line.sku] += line.quantity
        for sku, quantity in needs.items():
            if quantity > self._available[sku]:
                return f"Needs {quantity:,} of {sku}, and {self._available[sku]:,} would be left."
        for sku, quantity in needs.items():
            self._available[sku] -= quantity
        return None


def _submit(
    shop: Shop,
    orders: list[tuple[int, Order]],
    changed: list[str],
    source: bool,
    lines: dict[str, int],
    report: OrderReport,
) -> None:
    bodies = [order.model_dump(mode="json", exclude_defaults=True) for _, order in orders]
    results = list(shop.submit_orders(bodies)) if bodies else []
    # A known order that differs may only have moved on at its source.
    refused = [i for i, each in enumerate(results) if each["outcome"] in ("conflict", "invalid")]
    if refused or changed:
        heard = shop.report_orders([bodies[i] for i in refused], source=source, changed=changed)
        for index, result in zip(refused, heard, strict=True):
            if result["outcome"] != "unknown":
                results[index] = result
    for (line, order), result in zip(orders, results, strict=True):
        if result["outcome"] in ("accepted", "duplicate", "updated"):
            report.accepted += result["outcome"] == "accepted"
            report.duplicates += result["outcome"] != "accepted"
            report.updated += result["outcome"] == "updated"
            lines.setdefault(order.id, line)
        else:
            report.rejected.append(Problem(order.id, line, _why(result)))


def _wait(shop: Shop, lines: dict[str, int], report: OrderReport, progress: Progress) -> None:
    for batch in _batches(lines):
        pending = set(batch)
        while pending:
            progress("waiting", report.outcomes.total(), len(lines))
            for order in shop.lookup_orders(pending, wait=WAIT_SECONDS):
                if order["status"] in SETTLED:
                    pending.remove(order["id"])
                    _settle(order, lines[order["id"]], report)
    report.failed.sort(key=lambda problem: problem.line)


def _settle(order: Document, line: int, report: OrderReport) -> None:
    phase, status = order["current_phase"], order["status"]
    if phase == "confirmation":
        report.confirm(order["currency"], Decimal(order["total"]))
        return
    outcome: str = {"done": phase, "waiting": f"waiting on {order['waiting_on']}"}.get(
        status
    ) or status
    report.outcomes[outcome] += 1
    if outcome in ("failed", "parked"):
        report.failed.append(Problem(order["id"], line, (order["reason"] or {}).get("message", "")))


def _foresee_orders(
    shop: Shop,
    orders: list[tuple[int, Order]],
    catalog: _Catalog,
    lines: dict[str, int],
    report: OrderReport,
) -> None:
    known = {each["id"] for each in shop.lookup_orders((o.id for _, o in orders), wait=None)}
    for line, order in orders:
        if order.id in known or order.id in lines:
            report.duplicates += 1
            continue
        report.accepted += 1
        lines[order.id] = line
        if order.source_status:
            report.outcomes[f"only recorded ({order.source_status} at the source)"] += 1
        elif shortage := catalog.take(order):
            report.outcomes["short of stock"] += 1
            report.failed.append(Problem(order.id, line, shortage))
        else:
            total = price(order, catalog.products).total_minor
            report.confirm(order.currency, from_minor(total, order.currency))


def _completed(entry: ProductEntry, known: Document | None) -> ProductEntry:
    if not (known and entry.product):
        return entry
    kept = {name: known[name] for name in entry.unstated}
    return replace(entry, product=entry.product.model_copy(update=kept))


def _product(entry: ProductEntry, counted_at: datetime | None, set_stock: bool) -> Document:
    assert entry.product
    body = entry.product.model_dump(mode="json")
    if entry.on_hand is not None:
        moment = entry.counted_at or counted_at
        body |= {"on_hand": entry.on_hand, "keep_stock": bool(moment) or not set_stock}
        if moment:
            body["counted_at"] = moment.isoformat()
    return body


def _as_product(found: Document) -> Product:
    return Product(**{name: found[name] for name in Product.model_fields})


def _why(result: Document) -> str:
    return str(result["error"]["message"] if result.get("error") else result["outcome"])


def _batches(
    items: Iterable[Item], lines_of: Callable[[Item], int] = lambda _: 1
) -> Iterator[list[Item]]:
    batch: list[Item] = []
    lines = 0
    for item in items:
        if batch and (len(batch) == BATCH or lines + lines_of(item) > BATCH_LINES):
            yield batch
            batch, lines = [], 0
        batch.append(item)
        lines += lines_of(item)
    if batch:
        yield batch
