import io
import json
import subprocess

from starlette.datastructures import UploadFile

from phaseboard.ext.cases import Caller
from phaseboard.jobs import webhooks
from phaseboard.jobs.settings import JobSettings
from phaseboard.shop.app import order_app
from phaseboard.shop.books import job as reconciliation
from phaseboard.shop.imports import uploads
from phaseboard.shop.inventory.tables import products
from phaseboard.shop.settings import ShopSettings
from phaseboard.testing import TestBoard
from tests.support.servers import eventually, free_port
from tests.support.system import System

ADMIN = Caller("test", "admin")


def test_two_processes_share_the_jobs_and_report_a_discrepancy(tmp_path, postgres_url, receiver):
    app, allowed = order_app(ShopSettings(shipping="auto")), {"webhook_networks": "127.0.0.1"}
    with TestBoard(app, database_url=postgres_url, partitions=2) as board:
        engine, wait = board.engine, board.wait
        settings = {"redis_url": board.config.redis_url, "database_url": postgres_url, **allowed}
        settings |= {"audit_key": board.config.audit_key.decode(), "partitions": 2}
        wait(webhooks.add_webhook(engine, ADMIN, receiver.url, None, JobSettings(**allowed)))
        file = UploadFile(io.BytesIO(b"sku,name,price,currency,on_hand\nMUG,Mug,1,USD,50"))
        new = uploads.NewImport(kind="products", file=file)
        upload = wait(uploads.start_import(engine, ADMIN, new))["id"]

        def heard(kind):
            wait(engine.catch_up())
            events = [json.loads(body) for _, _, body in receiver.requests]
            return [event["data"] for event in events if event["type"] == kind]

        with System(tmp_path, reconcile_hours=1 / 3600, **settings) as system:
            system.start("jobs")
            system.start("jobs#2")
            eventually(
                lambda: wait(uploads.get_import(engine, ADMIN, upload))["state"] == "done",
                interval=0.1,
            )
            order = {"currency": "USD", "payment": {"method": "invoice"}}
            order["lines"] = [{"sku": "MUG", "quantity": 1}]
            ids = [f"{number:02}" for number in range(20)]
            for id in ids:
                board.submit(order | {"id": id}, id=id, workflow="order")
            board.settle()
            eventually(lambda: len(heard("order.confirmation")) >= len(ids), interval=0.1)
            assert eventually(lambda: wait(reconciliation.latest(engine)))["findings"] == []

            engine.database.transact(lambda conn: conn.execute(products.update().values(on_hand=7)))
            [told, *_] = eventually(lambda: heard("system.reconciliation_failed"), interval=0.1)
            [finding] = wait(reconciliation.latest(engine))["findings"]
            assert told == {"count": 1} and "MUG: on_hand is 7, but 30" in finding
            assert sorted(each["id"] for each in heard("order.confirmation")) == ids
            first = wait(engine.read(reconciliation.RECONCILE.recent, limit=1))
            second = wait(engine.read(reconciliation.RECONCILE.recent, first.next, 1))
            assert first.items[0].created_ms > second.items[0].created_ms
            assert (system.stop("jobs"), system.stop("jobs#2")) == (0, 0)


def test_redis_cluster_is_refused_with_the_setting_to_change(tmp_path, sqlite_url):
    port = free_port()
    options = f"--bind 127.0.0.1 --port {port} --cluster-enabled yes --cluster-port {free_port()}"
    command = ["redis-server", *options.split()]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.DEVNULL) as node:
        try:
            stores = {"redis_url": f"redis://127.0.0.1:{port}", "database_url": sqlite_url}
            ended = System(tmp_path).run("jobs", **stores)
        finally:
            node.kill()
    assert ended.returncode == 2 and "PHASEBOARD_JOBS_REDIS_URL" in ended.stderr
