"""A real model drafts orders from the labelled texts, and every draft is confirmed unread.

python -m bench.drafts http://127.0.0.1:8080/v1
"""

import sys
import time
import tomllib
from collections import Counter
from pathlib import Path
from typing import Any

from phaseboard.shop.app import order_app
from phaseboard.shop.assistant.drafts import Draft
from phaseboard.shop.inventory import catalog
from phaseboard.shop.settings import ShopSettings
from phaseboard.testing import LiveCase, TestBoard

SAMPLES = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))


def stock_up(board: TestBoard) -> None:
    products = [
        catalog.Counted(sku=sku, name=name, price="4.00", currency="USD", on_hand=10_000)
        for sku, name in SAMPLES["products"].items()
    ]
    board.wait(board.engine.board.write(catalog.save_products, products, False, "bench"))


def ordered(case: LiveCase) -> dict[str, int]:
    found = case.board.wait(case.board.engine.cases("order", [f"draft-{case.id}"]))
    return {line.sku: line.quantity for order in found for line in order.input.lines}


def main(url: str) -> None:
    settings = ShopSettings(model="local:model", model_url=url, drafts="auto", shipping="auto")
    counts, began = Counter[Any](), time.monotonic()
    with TestBoard(order_app(settings)) as board:
        stock_up(board)
        for text, label in SAMPLES["texts"].items():
            case = board.run({"text": text, "payment": {"method": "invoice"}}, workflow="draft")
            draft, calls = case.result(Draft), case.events("model_call")
            route = {0: "by rules", 1: "no doubt"}.get(draft.confidence, "doubted")
            if case.waiting_on == "approval":
                case.approve()
            right = ordered(case) == label
            counts[route, "right" if right else "wrong"] += 1
            counts["right at the first answer"] += right and len(calls) == 1 and route != "by rules"
            counts["answers"] += len(calls)
            counts["answers refused"] += len(case.events("refusal"))
            counts["model failures"] += len(case.events("model_failed"))
            print(f"{route:9}{'right' if right else 'WRONG'} {text!r} {ordered(case)}", flush=True)
    print(f"\n{len(SAMPLES['texts'])} texts in {time.monotonic() - began:.0f} s")
    for name in sorted(counts, key=str):
        print(f"  {counts[name]:3} {name if isinstance(name, str) else ', '.join(name)}")


if __name__ == "__main__":
    main(sys.argv[1])
