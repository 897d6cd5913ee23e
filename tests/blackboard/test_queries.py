import random

import pytest

from phaseboard.blackboard import queries
from phaseboard.shop.orders.model import Order
from tests.support.shops import order, shop_board


@pytest.mark.parametrize("few", [3, 5000])
def test_any_mix_of_filters_finds_just_what_fits_page_by_page(database_url, monkeypatch, few):
    monkeypatch.setattr(queries, "FEW", few)
    chance, buyers = random.Random(few), {}
    with shop_board(1000, database_url=database_url) as board:
        for number in range(40):
            id = f"{chance.choice('ab')}{number}"
            buyers[id] = {
                "customer": chance.choice("xyz"),
                "sku": chance.choice(["MUG"] * 3 + ["NO"]),
            }
            given = order(
                id, chance.choice([1, 1, 50]), chance.choice(["ok", "declined"]), buyers[id]["sku"]
            )
            new = Order(**given, customer={"id": buyers[id]["customer"]})
            board.submit(new, id=id, workflow="order")
        board.settle()
        rows = board.wait(board.engine.search(queries.Search("order"))).items
        assert len(rows) == 40
        hits = 0
        for _ in range(100):
            like = chance.choice(rows)
            labels = buyers[chance.choice(rows).id]
            asked = {
                "phase": like.phase,
                "status": like.status,
                "labels": dict(chance.sample(sorted(labels.items()), chance.randint(1, 2))),
                "id_prefix": chance.choice(["a", "b", "a1"]),
                "reason": chance.choice(["declined", "unknown_sku"]),
                "since_ms": like.accepted_us // 1000,
            }
            wanted = dict(chance.sample(sorted(asked.items()), chance.randint(1, 3)))
            expected = [
                row.key
                for row in rows
                if all(
                    wanted.get(name) in (None, getattr(row, name)) for name in ("phase", "status")
                )
                and wanted.get("labels", {}).items() <= buyers[row.key[6:]].items()
                and row.key[6:].startswith(wanted.get("id_prefix", ""))
                and wanted.get("reason", "") in (row.reason or "")
                and row.accepted_us >= wanted.get("since_ms", 0) * 1000
            ]
            found, cursor = [], None
            while cursor or not found:
                search = queries.Search("order", **wanted, cursor=cursor, limit=5)
                answer = board.wait(board.engine.database.read(queries.search, search))
                page, cursor = answer.items, answer.next
                found += [row.key for row in page]
                if not page:
                    break
            assert found == (sorted(expected) if "id_prefix" in wanted else expected), wanted
            hits += bool(found)
        assert hits > 50
