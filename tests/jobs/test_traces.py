import hashlib
import json

import pytest

from phaseboard.jobs.builtin import TRACES
from phaseboard.jobs.in_process import run_due_jobs
from phaseboard.jobs.settings import JobSettings
from tests.support.servers import eventually
from tests.support.system import System
from tests.support.trace_collector import collecting

LEAKY_APP = """
import logging
from pydantic import BaseModel
from phaseboard import PARK, App, Final, Phase, Workflow

class Job(BaseModel):
    token: str

phase = Phase("leaking", edges=["end"], on_error=PARK, attempts=1)
app = App(Workflow("job", input=Job, phases=[phase, Final("end")]))

@app.agent("leaking")
def leaker(case, tools):
    logging.getLogger("a.library").warning("connecting to redis://app:%s@cache", "s3" + "cr3t")
    raise ValueError(f"cannot use {case.input!r}")
"""


@pytest.fixture
def collector():
    """An OTLP server that keeps the spans that it is sent."""
    with collecting() as server:
        yield server


def test_each_span_is_sent_once_whatever_the_collector_or_the_sender_suffers(
    refund_board, collector
):
    def send():
        settings = JobSettings(traces_url=collector.url, traces_headers="x-team=a=b")
        refund_board.wait(run_due_jobs(refund_board.engine, settings))

    case = refund_board.run({"order": "large"})
    send()
    assert collector.spans == []
    refund_board.advance(hours=2)
    case.reject(note="a private note")
    collector.status = 401
    send()
    waiting = refund_board.wait(refund_board.engine.read(TRACES.get, "traces"))
    assert (waiting.state, waiting.attempts) == ("queued", 0) and "401" in waiting.error
    refund_board.advance(seconds=3)
    collector.status = 200
    send()
    send()

    spans = {span.name: span for _, span in collector.spans}
    assert (len(collector.spans), collector.team) == (2, "a=b")
    phase, root = spans["deciding"], spans["refund"]
    assert (phase.parent_span_id, root.parent_span_id) == (root.span_id, b"")
    assert phase.end_time_unix_nano - phase.start_time_unix_nano >= 7200 * 10**9
    assert {"submitted", "tool_call", "approval_requested"} <= {e.name for e in phase.events}
    told = "".join(str(event.attributes) for event in phase.events)
    assert "look_up" in told and "private" not in told and "90000" not in told


def test_a_running_shop_traces_an_order_and_logs_cases_without_secrets(tmp_path, collector):
    (tmp_path / "leaky.py").write_text(LEAKY_APP)
    settings = {"shipping": "auto", "payments": "sandbox", "log_level": "debug"}
    with System(tmp_path, traces_url=collector.url, **settings).up("--app", "leaky:app") as system:
        client = system.client
        client.put_product("MUG", name="Mug", price="5.00", currency="USD", tracked=False)
        order = {"id": "1", "currency": "USD", "lines": [{"sku": "MUG", "quantity": 1}]}
        client.submit_order(order | {"payment": {"method": "card", "token": "ok"}}, wait=30)
        client.submit_case("job", "7", {"token": "card-of-a-customer"}, wait=30)
        eventually(lambda: any(span.name == "order" for _, span in collector.spans))
        shadow = system.run("shadow", "payment_processing")
        log = system.log()

    assert "1 of 1" in shadow.stdout, shadow
    [trace_id] = {span.trace_id for _, span in collector.spans}
    assert trace_id == hashlib.sha256(b"order/1/1").digest()[:16]
    assert sorted((span.name, service) for service, span in collector.spans) == [
        ("fulfillment", "phaseboard-fulfillment"),
        ("inventory_check", "phaseboard-inventory"),
        ("order", "phaseboard"),
        ("payment_processing", "phaseboard-payment"),
        ("validating", "phaseboard-validation"),
    ]
    lines = [line for line in log.splitlines() if line.startswith("{")]
    library, failure = (line for line in map(json.loads, lines) if line.get("case") == "job/7")
    assert library["event"] == "connecting to redis://app:[hidden]@cache"
    assert failure["exception"].endswith("cannot use Job(token='[hidden]')")
    for secret in ("s3cr3t", "card-of-a-customer", system.token):
        assert secret not in "".join(lines)
