"""Takes a carrier's file that has been read into the shop: batches, and the report."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from phaseboard.client import Client, ShipmentOutcome
from phaseboard.shop.imports.files.shipments import LabelEntry, ShipmentFile
from phaseboard.shop.imports.importing import Problem, Progress
from phaseboard.shop.storefronts.statuses import order_id

# The most that a request takes. An order's labels travel together, since they are judged so.
BATCH_ROWS = 1000


@dataclass
class ShipmentReport:
    outcomes: Counter[str] = field(default_factory=Counter)
    rejected: list[Problem] = field(default_factory=list)
    # The same, for each row of those labels, by its index.
    reasons: dict[int, str] = field(default_factory=dict)
    # Labels that were taken, but not quite as the file has them.
    notes: list[Problem] = field(default_factory=list)
    unknown: int = 0


class ShipmentImport:
    """Safe to repeat: a label that its order has, or has had, counts as a duplicate."""

    def __init__(
        self,
        client: Client,
        file: ShipmentFile,
        source: str | None,
        carrier: str | None,
        dry_run: bool,
    ) -> None:
        self._client, self._file = client, file
        self._source, self._carrier, self._dry_run = source, carrier, dry_run
        self._report = ShipmentReport(Counter(skipped=file.skipped))

    def run(self, progress: Progress) -> ShipmentReport:
        for index, reason in self._file.rejected.items():
            self._reject([index], reason)
        done = 0
        for batch in self._batches():
            self._send({order: self._spellings(order) for order in batch})
            done += len(batch)
            progress("checking" if self._dry_run else "recording", done, len(self._file.labels))
        self._report.rejected.sort(key=lambda problem: problem.line)
        return self._report

    def _batches(self) -> Iterator[list[str]]:
        batch: list[str] = []
        size = 0
        for order, labels in self._file.labels.items():
            rows = [index for label in labels for index in label.rows]
            if len(labels) > BATCH_ROWS:
                self._reject(rows, f"One order has over {BATCH_ROWS:,} tracking numbers.")
                continue
            if batch and size + len(rows) > BATCH_ROWS:
                yield batch
                batch, size = [], 0
            batch.append(order)
            size += len(rows)
        if batch:
            yield batch

    def _spellings(self, order: str) -> list[str]:
        """The ids that the file's order may have here, in the order in which they are tried."""
        ids = [order_id(self._source, number) for number in (order, order.removeprefix("#"))]
        prefixed = self._source and order.startswith(order_id(self._source, ""))
        return list(dict.fromkeys([*ids, order] if prefixed else ids))

    def _send(self, spellings: dict[str, list[str]]) -> None:
        labels = [(order, label) for order in spellings for label in self._file.labels[order]]
        given = [self._as_json(spellings[order][0], label) for order, label in labels]
        results = self._client.ship_orders(given, dry_run=self._dry_run)
        again = {}
        for (order, label), result in zip(labels, results, strict=True):
            if _is_unknown(result) and spellings[order][1:]:
                again[order] = spellings[order][1:]
            else:
                self._count(label, result)
        if again:
            self._send(again)

    def _as_json(self, order: str, label: LabelEntry) -> dict[str, object]:
        return {
            "order_id": order,
            "tracking": label.tracking,
            "carrier": label.carrier or self._carrier,
            "lines": [{"sku": sku, "quantity": n} for sku, n in label.lines.items()] or None,
            "voided": label.voided,
        }

    def _count(self, label: LabelEntry, result: ShipmentOutcome) -> None:
        report, outcome = self._report, result["outcome"]
        if outcome == "refused" and not label.voided:
            report.unknown += _is_unknown(result)
            self._reject(label.rows, result["error"]["message"])
            return
        report.outcomes["skipped" if outcome == "refused" else outcome] += 1
        if outcome == "voided":
            note = f"The voided {label.tracking} is taken off. Its goods still count as shipped."
        elif "replaced_by" in result and outcome in ("recorded", "updated"):
            note = f"{label.tracking} goes to {result['replaced_by']}, which replaced this order."
        else:
            return
        report.notes.append(Problem(*self._file.place(label.rows[0]), note))

    def _reject(self, rows: list[int], reason: str) -> None:
        self._report.rejected.append(Problem(*self._file.place(rows[0]), reason))
        self._report.reasons |= dict.fromkeys(rows, reason)


def _is_unknown(result: ShipmentOutcome) -> bool:
    return "error" in result and result["error"]["code"] == "unknown_case"
