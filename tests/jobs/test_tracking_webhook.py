"""A corrected tracking number goes out as a webhook, and is erased with its order."""

import json
import sqlite3
from contextlib import closing

from tests.support.servers import eventually


def test_a_correction_is_sent_and_then_erased(jobs_shop, receiver):
    client = jobs_shop.client
    wanted = {"url": f"{receiver.url}/hook", "events": ["order.tracking_corrected"]}
    endpoint = client.request("POST", "/v1/webhooks", wanted)
    try:
        order = {"id": "retracked", "currency": "USD", "payment": {"method": "invoice"}}
        client.submit_order(order | {"lines": [{"sku": "MUG", "quantity": 1}]}, wait=20)
        client.ship("retracked", id="JD01", carrier="DHL", tracking="JD01")
        client.correct_tracking("retracked", tracking="JD02")
        [(_, _, body)] = eventually(lambda: receiver.requests)
        data = {"id": "retracked", "shipment_id": "JD01", "carrier": "DHL", "tracking": "JD02"}
        assert json.loads(body)["data"] == data

        eventually(lambda: client.order("retracked")["status"] == "done")
        client.erase(case="order/retracked")
        with closing(sqlite3.connect(jobs_shop.data / "phaseboard.db")) as database:
            query = "SELECT body FROM deliveries WHERE type = 'order.tracking_corrected'"
            [(kept,)] = database.execute(query)
        assert "JD0" not in kept
    finally:
        client.request("DELETE", f"/v1/webhooks/{endpoint['id']}")
