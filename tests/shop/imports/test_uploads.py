from datetime import UTC, datetime

import httpx
import pytest

from phaseboard import Forbidden, NotFound
from phaseboard.ext.cases import Caller
from phaseboard.jobs import store
from phaseboard.jobs.in_process import run_due_jobs
from phaseboard.shop.imports import uploads
from phaseboard.storage import rows
from phaseboard.testing import TestBoard
from tests.support.servers import eventually
from tests.support.shops import shop_app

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
    assert preview["report"]["encoding"] == "utf-8"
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
    page = jobs_http.get("/imports", params={"limit": 1}).json()
    assert page["imports"] == [again]
    assert jobs_http.get("/imports", params={"cursor": page["next"]}).json()["imports"][0] == cups


def counted(http, sku, on_hand, **fields):
    rows = f"sku,price,currency,on_hand\n{sku},2,USD,{on_hand}"
    return ended(http, upload(http, "products", rows, **fields))


@pytest.mark.parametrize("asking", ["set_stock", "saved_at", "force"])
def test_an_undated_count_is_taken_only_when_asked(jobs_http, asking):
    counted(jobs_http, asking, 5)
    report = counted(jobs_http, asking, 77)["report"]
    assert (report["counts_left"]["undated"], report["rejected"]) == (1, [])
    assert jobs_http.get(f"/stock/{asking}").json()["on_hand"] == 5
    value = datetime.now(UTC).isoformat() if asking == "saved_at" else "true"
    counted(jobs_http, asking, 77, **{asking: value})
    assert jobs_http.get(f"/stock/{asking}").json()["on_hand"] == 77


def test_confirming_a_preview_does_not_undo_what_has_moved_since(jobs_http):
    counted(jobs_http, "VASE", 5)
    preview = counted(jobs_http, "VASE", 8, set_stock="true", dry_run="true")
    [change] = preview["report"]["changes"]
    assert (change["old_on_hand"], change["new_on_hand"]) == (5, 8)
    jobs_http.post("/receipts", json={"id": "vases", "lines": [{"sku": "VASE", "quantity": 10}]})
    done = ended(jobs_http, jobs_http.post(f"/imports/{preview['id']}/confirm"))
    assert "older than its last movement" in done["report"]["rejected"][0]["reason"]
    assert jobs_http.get("/stock/VASE").json()["on_hand"] == 15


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


def test_a_stored_preview_without_an_encoding_shows_and_its_file_is_kept_for_a_week():
    request = {"kind": "products", "options": {}, "dry_run": True, "saved_at": None, "force": False}
    request |= {"files": [{"id": "file", "name": "mugs.csv"}], "by": "ann"}
    report = {"counts": {"created": 1}, "outcomes": {}, "totals": {}, "failed": [], "total": 1}
    report |= {"unread_columns": [], "rejected": [], "rejected_count": 0, "rejected_file": None}
    admin, submitter = Caller("ann", "admin"), Caller("sam", "submitter")
    with TestBoard(shop_app()) as board:
        engine, wait = board.engine, board.wait
        job = store.new("import-1", "import", request, engine.now_ms())
        job |= {"state": "done", "result": report | {"rejected_id": None}}
        engine.database.transact(rows.insert, store.jobs, [job])
        content = b"sku,name,price,currency\nMUG,Mug,1,USD"
        engine.database.transact(uploads.add_chunk, "file", 0, content, engine.now_ms())

        shown = wait(uploads.get_import(engine, submitter, "import-1"))
        assert shown["report"] == report | {"encoding": None}
        with pytest.raises(Forbidden):
            wait(uploads.confirm_import(engine, submitter, "import-1"))
        confirmed = wait(uploads.confirm_import(engine, admin, "import-1"))["id"]
        wait(run_due_jobs(engine))
        done = wait(uploads.get_import(engine, submitter, confirmed))
        none_left = {"undated": 0, "outdated": 0}
        assert done["report"] == report | {"encoding": "utf-8", "counts_left": none_left}

        board.advance(days=8)
        wait(run_due_jobs(engine))
        with pytest.raises(NotFound, match="no longer kept"):
            wait(engine.read(uploads.read_chunk, "file", 0))
