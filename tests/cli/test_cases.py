import json

import pytest

from tests.support.servers import eventually


@pytest.fixture
def submit_order(running_client, request):
    """Submits an order for this test's own SKU, of which there are 10 at 100.00."""
    sku = request.node.name.upper()
    product = {"sku": sku, "name": "Lamp", "price": "100", "currency": "USD", "on_hand": 10}
    running_client.put_products([product])

    def submit(id, quantity=1, **line):
        body = {"id": id, "currency": "USD", "payment": {"method": "card", "token": "ok"}}
        body["lines"] = [{"sku": sku, "quantity": quantity, **line}]
        return running_client.submit_order(body, wait=30)

    submit.sku = sku
    return submit


def test_show_tells_an_orders_story(command, submit_order):
    submit_order("2026/7 é")
    done = command("show", "2026/7 é")
    assert done.status == 0
    for words in ("100.00 USD", "100.00 charged", "fulfillment -> confirmation"):
        assert words in done.out
    assert json.loads(command("show", "2026/7 é", "--json").out)["status"] == "done"


def test_an_unknown_id_and_a_wrong_token_are_told_apart(command, running_client, monkeypatch):
    unknown = command("show", "no-such-order")
    assert (unknown.status, "no-such-order" in unknown.err) == (1, True)
    monkeypatch.setenv("PHASEBOARD_TOKEN", "wrong")
    assert command("show", "no-such-order").status == 2


def test_a_failed_order_is_listed_with_its_reason_and_can_be_retried(
    command, running_client, submit_order
):
    submit_order("short", 11, unit_price="1")
    submit_order("plenty")
    eventually(lambda: len(list(running_client.orders(sku=submit_order.sku, status="done"))) == 2)
    _, row = command("list", "--sku", submit_order.sku, "--phase", "failed").out.splitlines()
    assert row.split()[:3] == ["short", "failed", "done"]
    assert "out_of_stock" in row
    assert "--limit 0" in command("list", "--sku", submit_order.sku, "--limit", 1).err
    running_client.adjust_stock(submit_order.sku, 5, id="delivery", reason="received")
    assert command("retry", "short").status == 0
    assert running_client.order("short", wait=30)["current_phase"] == "confirmation"
    assert command("cancel", "short").status == 1


@pytest.mark.parametrize(
    ("verb", "phase", "available"),
    [("approve", "confirmation", 8), ("reject", "failed", 10), ("cancel", "cancelled", 10)],
)
def test_a_person_settles_a_large_order_once(
    command, running_client, submit_order, verb, phase, available
):
    id = f"large-{verb}"
    assert submit_order(id, 2, unit_price="600")["waiting_on"] == "approval"
    eventually(lambda: id in command("approvals").out)
    assert command(verb, id).status == 0
    eventually(lambda: running_client.order(id)["current_phase"] == phase)
    assert running_client.stock(submit_order.sku)["available"] == available
    assert command("approve", id).status == 1


def test_your_own_workflow_runs_beside_orders(command, running_client):
    running_client.submit_case("greeting", "g/1", {"text": "Ada"}, wait=30)
    assert "Hello, Ada" in command("show", "g/1", "--workflow", "greeting").out
    eventually(lambda: "g/1  sent" in command("list", "--workflow", "greeting").out)
