import json
import secrets
from ipaddress import ip_address, ip_network

import httpx
import pytest
from standardwebhooks import Webhook

from phaseboard.contracts.errors import Invalid
from phaseboard.jobs import addresses, sending
from phaseboard.jobs.webhook_tables import DeliveryRow
from tests.support.servers import eventually

LOOPBACK = [ip_network("127.0.0.1")]


@pytest.fixture
def subscribe(jobs_shop, receiver):
    """Subscribes `receiver` to these webhook events of `jobs_shop`, until the test ends."""
    added = []

    def subscribe(*events):
        body = {"url": f"{receiver.url}/hook"} | ({"events": events} if events else {})
        added.append(jobs_shop.client.request("POST", "/v1/webhooks", body))
        return added[-1]

    yield subscribe
    for endpoint in added:
        jobs_shop.client.request("DELETE", f"/v1/webhooks/{endpoint['id']}")


def buy(shop):
    order = {"id": secrets.token_hex(4), "currency": "USD", "payment": {"method": "invoice"}}
    shop.client.submit_order(order | {"lines": [{"sku": "MUG", "quantity": 2}]}, wait=20)
    return order["id"]


def pending_delivery():
    return DeliveryRow("msg", "ep", "order.failed", "{}", "pending", 0, 0, 0, [])


def logged(shop, state, attempts=1):
    def look():
        found = shop.client.request("GET", "/v1/deliveries", params={"state": state})["deliveries"]
        return [each for each in found if len(each["attempts"]) >= attempts]

    return eventually(look, interval=0.1)


def test_tracking_goes_back_to_the_shop_signed(jobs_shop, receiver, subscribe):
    jobs_shop.client.cancel(buy(jobs_shop))
    eventually(lambda: jobs_shop.client.request("GET", "/v1/summary")["phases"].get("cancelled"))
    endpoint, order = subscribe(), buy(jobs_shop)
    parcel = {"id": "p1", "carrier": "DHL", "tracking": "JD01"}
    jobs_shop.client.request("POST", f"/v1/orders/{order}/shipments", parcel)

    eventually(lambda: len(logged(jobs_shop, "delivered")) == 2)
    heard = [Webhook(endpoint["secret"]).verify(body, head) for _, head, body in receiver.requests]
    assert len(heard) == 2
    assert {each["type"]: each["data"] for each in heard} == {
        "order.confirmation": {"id": order, "from": "fulfillment"},
        "order.shipment": {
            "id": order,
            "shipment_id": "p1",
            "carrier": "DHL",
            "tracking": "JD01",
            "lines": [{"sku": "MUG", "quantity": 2}],
        },
    }
    assert "whsec" not in json.dumps(jobs_shop.client.request("GET", "/v1/webhooks"))


def test_a_redirect_is_a_failure_that_is_retried_and_can_be_resent(jobs_shop, receiver, subscribe):
    receiver.status = 307
    subscribe("order.fulfil*")
    buy(jobs_shop)
    [delivery] = logged(jobs_shop, "pending")
    assert delivery["attempts"][0]["status"] == 307 and delivery["next_at"]
    receiver.status = 410
    jobs_shop.client.request("POST", f"/v1/deliveries/{delivery['id']}/resend")
    logged(jobs_shop, "failed", attempts=2)

    receiver.status = 200
    jobs_shop.client.request("POST", f"/v1/deliveries/{delivery['id']}/resend")
    assert logged(jobs_shop, "delivered")[0]["attempts"][-1]["status"] == 200
    sent = {(path, headers["webhook-id"], body) for path, headers, body in receiver.requests}
    assert [each[:2] for each in sent] == [("/hook", delivery["id"])]


def test_a_delivery_whose_worker_is_killed_is_sent_again(jobs_shop, receiver, subscribe):
    receiver.open.clear()
    subscribe("order.fulfillment")
    buy(jobs_shop)
    eventually(lambda: receiver.requests)
    for worker in jobs_shop.process("jobs").children():
        worker.kill()
    eventually(lambda: len(receiver.requests) == 2)
    receiver.open.set()
    [delivery] = logged(jobs_shop, "delivered")
    assert {headers["webhook-id"] for _, headers, _ in receiver.requests} == {delivery["id"]}


def test_a_worker_that_is_asked_to_stop_finishes_its_delivery(jobs_shop, receiver, subscribe):
    receiver.open.clear()
    subscribe("order.fulfillment")
    buy(jobs_shop)
    eventually(lambda: receiver.requests)
    for worker in jobs_shop.process("jobs").children(recursive=True):
        worker.terminate()
    receiver.open.set()
    assert len(logged(jobs_shop, "delivered")) == len(receiver.requests) == 1


def test_a_misspelt_event_is_refused(subscribe):
    with pytest.raises(Invalid, match=r"order\.confirmation"):
        subscribe("order.confirmed")


def test_retries_end_after_about_three_days():
    delivery = pending_delivery()
    while delivery.state == "pending":
        sending._note_attempt(delivery, delivery.due_ms, 500, None)
    assert (delivery.state, len(delivery.attempts)) == ("failed", 10)
    assert 2.8 < delivery.due_ms / 86_400_000 < 3.5


# `check` only compares numbers: nothing below is looked up or connected to.
@pytest.mark.parametrize(
    "address",
    [
        "127.0.0.1",
        "10.0.0.1",
        "172.16.0.1",
        "192.168.1.1",
        "169.254.0.1",
        "100.64.0.1",
        "0.0.0.0",
        "224.0.0.1",
        "::1",
        "::",
        "fe80::1",
        "fd00::1",
        "ff02::1",
        "::ffff:10.0.0.1",
        "::10.0.0.1",
        "64:ff9b::a00:1",
        "2002:a00:1::",
    ],
)
def test_a_private_address_is_refused_unless_allowed(address):
    found = [ip_address("100.128.0.1"), ip_address(address)]
    with pytest.raises(Invalid, match="private address"):
        addresses.check("shop.test", "https", found, [])
    addresses.check("shop.test", "https", found, [ip_network(address)])


def test_a_public_address_needs_https():
    with pytest.raises(Invalid, match="Use https"):
        addresses.check("shop.test", "http", [ip_address("100.128.0.1")], LOOPBACK)


async def test_the_request_goes_to_the_address_that_was_checked(monkeypatch):
    lookups, sent = [], []

    async def resolve(host):
        lookups.append(host)
        return [ip_address("127.0.0.1")]

    def answer(request):
        sent.append(request)
        return httpx.Response(200, stream=httpx.ByteStream(b""))

    monkeypatch.setattr(addresses, "resolve", resolve)
    url, delivery, signer = "https://shop.test:8443/in", pending_delivery(), Webhook(b"k" * 32)
    async with httpx.AsyncClient(transport=httpx.MockTransport(answer)) as http:
        with pytest.raises(Invalid, match="private address"):
            await sending.post(http, url, delivery, signer, [])
        assert sent == []
        assert await sending.post(http, url, delivery, signer, LOOPBACK) == 200
    [request] = sent
    assert (str(request.url), lookups) == ("https://127.0.0.1:8443/in", ["shop.test"] * 2)
    assert (request.headers["host"], request.extensions["sni_hostname"]) == (
        "shop.test:8443",
        "shop.test",
    )
