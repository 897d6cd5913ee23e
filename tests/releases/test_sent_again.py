"""Files and webhooks that a release accepted are duplicates when they are sent again."""

import json

import httpx

from tests.shop.storefronts.payloads import CAP, EXPRESS, MUGS, SHOPIFY, SHOPIFY_EXPORT, WOO, off
from tests.support.served_shop import SECRETS, ServedShop
from tests.support.servers import eventually
from tests.support.system import System

SETTINGS = {"partitions": 1, **SECRETS}
PLAIN = (
    "Order ID,SKU,Qty,Price,Item Tax,Tax Rate,Freight,Fee,Address,Company,Phone,Notes,Terms,PO\n"
    "A1,MUG,1,50.00,10.00,0.2,4.90,1.75,1 Mill Lane,Quay Gifts,0113 496 0000,Fragile,Net 30,7\n"
    "A1,CAP,1,50.00,0.00,0,,,,,,,,\n"
)
OPTIONS = {"currency": "USD", "payment": "invoice"}


def numbered(payload, number, **changes):
    return payload | {"id": number, "name": f"#{number}", "number": str(number)} | changes


FREE = {"title": "Freight", "price": "90.00", "discounted_price": "0.00"} | off("90.00")
HOOKS = [
    ("shopify", numbered(SHOPIFY, 1)),
    ("shopify", numbered(SHOPIFY, 2, shipping_lines=[FREE], total_discounts="100", total_price=47)),
    ("woocommerce", numbered(WOO, 3)),
    ("woocommerce", numbered(WOO, 4, shipping={}, billing={"phone": "0113 496 0000"})),
]
# Each is changed at its source, held for that, and released.
CHANGED = [
    (
        "shopify",
        numbered(SHOPIFY, 5),
        {"line_items": [MUGS, CAP | {"quantity": 2}], "total_price": "62.00"},
    ),
    (
        "shopify",
        numbered(SHOPIFY, 6),
        {"shipping_lines": [EXPRESS | {"discounted_price": "5.00"}], "total_discounts": "10.00"}
        | {"line_items": [MUGS, CAP | {"price": "11.00"}], "total_price": "53.00"},
    ),
    (
        "woocommerce",
        numbered(WOO, 7),
        {"fee_lines": [*WOO["fee_lines"], {"total": "8.00", "total_tax": "0"}], "total": "49.71"},
    ),
]
FILES = [
    ("plain.csv", PLAIN, OPTIONS),
    ("plain.csv", PLAIN, OPTIONS | {"source": "till"}),
    ("abroad.csv", "Invoice,SKU,Qty,Country\nB1,MUG,1,France\n", OPTIONS),
    ("shopify.csv", SHOPIFY_EXPORT, {"source": "web"}),
    ("shops.json", json.dumps([numbered(SHOPIFY, 8), WOO]), {"source": "web"}),
]


def hear(system, platform, payload):
    topic = "orders/updated" if platform == "shopify" else "order.updated"
    return ServedShop(None, system.client).hear(platform, topic, payload)


def imported(system, name, content, options):
    (system.folder / name).write_text(content)
    words = [f"--{option}={value}" for option, value in options.items()]
    done = system.run("import", "orders", name, *words, "--json")
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(done.stdout)


def uploaded(system, name, content, options):
    headers = {"Authorization": f"Bearer {system.token}"}
    with httpx.Client(base_url=f"{system.url}/v1", headers=headers, trust_env=False) as http:
        form = {"kind": "orders"} | options
        id = http.post("/imports", data=form, files={"file": (name, content)}).json()["id"]
        return eventually(lambda: http.get(f"/imports/{id}").json()["report"], interval=0.1)


def settled(client):
    orders = list(client.orders())
    waiting = {order["waiting_on"] for order in orders}
    return waiting == {"shipment"} and {order["id"]: order["total"] for order in orders}


def test_what_the_release_accepted_is_a_duplicate_and_a_change_is_not(release, tmp_path):
    with System(tmp_path, env=release.env, **SETTINGS).up() as old:
        ServedShop(None, old.client).stock_up(MUG=99, CAP=99)
        counts = [imported(old, *file)["accepted"] for file in FILES]
        for platform, payload, *_ in HOOKS + CHANGED:
            assert hear(old, platform, payload) == "accepted"
        for platform, payload, change in CHANGED:
            assert hear(old, platform, payload | change) == "held"
            old.client.release(f"web-{payload['id']}")
        eventually(lambda: len(settled(old.client) or ()) == 13)
        totals = settled(old.client)
        assert old.stop("up") == 0

    with System(tmp_path, **SETTINGS).up() as new:
        history = {id: new.client.events(id) for id in totals}
        for file, count in zip(FILES, counts, strict=True):
            assert imported(new, *file)["duplicates"] == count
            assert uploaded(new, *file)["counts"] == {"accepted": 0, "duplicates": count}
        again = [(platform, payload | change) for platform, payload, change in CHANGED]
        from_files = [("shopify", SHOPIFY), ("woocommerce", WOO)]
        for platform, payload in (HOOKS + again + from_files) * 2:
            assert hear(new, platform, payload) == "duplicate", payload["id"]
        assert (settled(new.client), list(new.client.holds())) == (totals, [])
        assert {id: new.client.events(id) for id in totals} == history

        for was, now in [("MUG,1", "MUG,2"), ("50.00,10", "51.00,10"), ("1 Mill", "2 Mill")]:
            report = uploaded(new, "plain.csv", PLAIN.replace(was, now), OPTIONS)
            assert "other content" in report["rejected"][0]["reason"]
        assert hear(new, "shopify", HOOKS[0][1] | CHANGED[0][2]) == "held"
        assert hear(new, "woocommerce", HOOKS[3][1] | CHANGED[2][2]) == "held"
        to = WOO["shipping"]
        for part in ({"city": "Hull"}, {"company": "Quay Gifts"}):
            to = to | part
            assert hear(new, "woocommerce", HOOKS[2][1] | {"shipping": to}) == "updated"
            assert part.items() <= new.client.order_detail("web-3")["ship_to"].items()
