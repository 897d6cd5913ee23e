import httpx
import pytest

from tests.support.servers import eventually

ORDERS = "order_id;sku;quantity;unit_price\nA1;MUG;2;12,50\nA2;CUP;1;3,10\nA3;mug;1;12,50\n"


@pytest.fixture
def jobs_http(jobs_shop):
    """An httpx client of `jobs_shop`, under /v1 and with the admin's token."""
    headers = {"Authorization": f"Bearer {jobs_shop.token}"}
    with httpx.Client(base_url=f"{jobs_shop.url}/v1", headers=headers, timeout=30) as http:
        yield http


def ended(http, answer):
    assert answer.status_code == 202, answer.text

    def look():
        found = http.get(f"/imports/{answer.json()['id']}").json()
        return found["state"] in ("done", "failed") and found

    return eventually(look, interval=0.1)


def upload(http, kind, content, name="file.csv", **fields):
    return http.post("/imports", data={"kind": kind} | fields, files={"file": (name, content)})


def test_an_upload_is_previewed_then_imported_and_its_rejects_can_be_fixed(jobs_http):
    options = {"currency": "USD", "payment": "invoice"}
    preview = ended(jobs_http, upload(jobs_http, "orders", ORDERS, dry_run="true", **options))
    assert preview["report"]["totals"] == {"USD": "37.50"}
    assert [(each["id"], each["line"]) for each in preview["report"]["rejected"]] == [("A2", 3)]
    assert jobs_http.get("/orders/A1").status_code == 404

    done = ended(jobs_http, jobs_http.post(f"/imports/{preview['id']}/confirm"))
    assert done["report"]["counts"] == {"accepted": 2, "duplicates": 0}
    assert jobs_http.post(f"/imports/{preview['id']}/confirm").json() == done
    assert jobs_http.post(f"/imports/{done['id']}/confirm").status_code == 409
    assert jobs_http.get("/orders/A1", params={"wait": 20}).json()["total"] == "25.00"

    assert ended(jobs_http, upload(jobs_http, "orders", ORDERS, **options))["report"]["counts"] == {
        "accepted": 0,
        "duplicates": 2,
    }

    rejects = jobs_http.get(f"/imports/{done['id']}/rejected").content
    cups = ended(
        jobs_http, upload(jobs_http, "products", "sku,name,price,currency,on_hand\nCUP,Cup,3,USD,4")
    )
    assert cups["report"]["counts"] == {"created": 1}
    again = ended(jobs_http, upload(jobs_http, "orders", rejects, **options))
    assert (again["report"]["counts"]["accepted"], again["report"]["rejected"]) == (1, [])
    assert jobs_http.get("/orders/A2", params={"wait": 20}).json()["total"] == "3.10"
    assert jobs_http.get("/imports").json()["imports"][0] == again


def test_an_undated_count_does_not_overwrite_stock_that_has_moved(jobs_http):
    counts = "sku,name,price,currency,on_hand\nMUG,Mug,12.50,USD,77"
    assert (
        "older"
        in ended(jobs_http, upload(jobs_http, "products", counts))["report"]["rejected"][0][
            "reason"
        ]
    )
    assert jobs_http.get("/stock/MUG").json()["on_hand"] != 77
    ended(jobs_http, upload(jobs_http, "products", counts, force="true"))
    assert jobs_http.get("/stock/MUG").json()["on_hand"] == 77


def test_a_file_of_several_chunks_arrives_whole(jobs_http):
    rows = "".join(f"B{n},MUG,1,{'x' * 1000}\n" for n in range(2500))
    fields = {"currency": "USD", "payment": "invoice", "dry_run": "true", "map": "sku=Thing"}
    done = ended(
        jobs_http, upload(jobs_http, "orders", f"order_id,Thing,quantity,filler\n{rows}", **fields)
    )
    assert (done["report"]["counts"]["accepted"], done["report"]["rejected_count"]) == (2500, 0)


def test_a_bad_upload_is_refused_with_its_cause(jobs_http):
    assert (
        ended(jobs_http, upload(jobs_http, "orders", "", "May orders.csv"))["error"]
        == "May orders.csv is empty."
    )
    assert "currency" in upload(jobs_http, "orders", ORDERS, currency="DOLLARS").json()["detail"]
    token = jobs_http.post("/tokens", json={"name": "till", "role": "submitter"}).json()["token"]
    jobs_http.headers["Authorization"] = f"Bearer {token}"
    assert upload(jobs_http, "products", "sku").status_code == 403
