"""Time and memory for reading a large file of orders, with no server.

python bench/reading.py [--lines 500000] [--lines-per-order 5]
"""

import argparse
import random
import resource
import sys
import tempfile
import time
from datetime import datetime, timedelta
from pathlib import Path

from phaseboard.shop.imports.files import Options, read_orders


def write_orders(path: Path, lines: int, lines_per_order: int) -> None:
    chance = random.Random(0)
    prices = [chance.randrange(10, 5000) / 100 for _ in range(4000)]
    with path.open("w", encoding="utf-8") as file:
        file.write("order_id,sku,description,quantity,order_date,unit_price,customer_id\n")
        for line in range(lines):
            order, item = line // lines_per_order, chance.randrange(len(prices))
            at = datetime(2026, 1, 1) + timedelta(minutes=order)
            file.write(
                f"{order + 1},SKU-{item},Café table lantern no. {item},"
                f"{chance.randint(1, 48)},{at},{prices[item]:.2f},{order % 5000 + 1}\n"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lines", type=int, default=500_000)
    parser.add_argument("--lines-per-order", type=int, default=5)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "orders.csv")
        write_orders(path, arguments.lines, arguments.lines_per_order)
        start, cpu_start = time.perf_counter(), time.process_time()
        file = read_orders(path, Options(currency="GBP", payment="invoice"))
        opened = time.perf_counter()
        lines = sum(len(entry.order.lines) for entry in file if entry.order)
        end, cpu_end = time.perf_counter(), time.process_time()
    if lines != arguments.lines:
        sys.exit(f"Only {lines:,} of {arguments.lines:,} lines were read.")
    # macOS counts bytes, and Linux kilobytes.
    unit = 2**20 if sys.platform == "darwin" else 2**10
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / unit
    print(
        f"{lines:,} lines, {len(file):,} orders: {end - start:.1f} s ({opened - start:.1f} s to "
        f"open, {cpu_end - cpu_start:.1f} s of CPU), {peak_mb:.0f} MB at peak"
    )


if __name__ == "__main__":
    main()
