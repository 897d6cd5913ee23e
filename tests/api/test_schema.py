"""schemathesis sends each route what its description allows, and what it does not."""

import os

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, seed, settings
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi import checks

from phaseboard.testing import TestBoard
from tests.support.api_server import ADMIN_TOKEN, serving
from tests.support.promises import check_board
from tests.support.shops import buy, shop_app, stock_up

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", 3))
CHECKS = [
    not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_schema_conformance,
]
# Adding a webhook looks up its host, and a test must not ask for made-up ones.
LEFT_OUT = {"POST /v1/webhooks"}
# So that most requests get past "there is no such thing".
KNOWN = {"id": "sold", "sku": "MUG"}


@pytest.fixture(scope="module")
def fuzzed_client():
    """The admin's client of a shop for the fuzzer, whose promises are checked at the end."""
    with TestBoard(shop_app(shipping="warehouse")) as board, serving(board) as client:
        stock_up(board, 1000)
        buy(board, "sold")
        board.settle()
        yield client
        for phase in client.controls()["paused"]:
            client.resume(phase)
        board.advance(hours=2)  # past any lease that the fuzzer took as an agent
        check_board(board)


@pytest.mark.parametrize("mode", GenerationMode)
def test_every_answer_is_one_that_the_description_promises(fuzzed_client, mode):
    schema = schemathesis.openapi.from_dict(fuzzed_client.request("GET", "/openapi.json"))
    agent = fuzzed_client.create_token(f"fuzz-{mode.value}", "agent", agent="payment")
    failures = {}
    for found in schema.get_all_operations():
        operation = found.ok()
        # A route with no token and no described body has nothing that could be made wrong.
        if operation.label not in LEFT_OUT and (
            mode.is_positive or operation.path.startswith("/v1")
        ):
            try:
                fuzz(
                    operation,
                    mode,
                    fuzzed_client.url,
                    agent if "/agent/" in operation.path else ADMIN_TOKEN,
                )
            except (Exception, BaseExceptionGroup) as failure:
                failures[operation.label] = failure
    assert not failures, "\n".join(f"{label}: {why!r}" for label, why in failures.items())


def fuzz(operation, mode, url, token):
    sent = []

    @seed(int(os.environ.get("FUZZ_SEED", 1)))
    @settings(
        max_examples=EXAMPLES,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(operation.as_strategy(mode))
    def one(case):
        sent.append(case)
        for part in (case.query, case.body):
            if isinstance(part, dict) and "wait" in part:
                part["wait"] = 0
        if len(sent) % 2 and case.path_parameters:
            known = KNOWN | ({"name": "order"} if "/workflows/" in case.path else {})
            case.path_parameters = {k: known.get(k, v) for k, v in case.path_parameters.items()}
        bearer = {"Authorization": f"Bearer {token}"}
        answer = case.call(base_url=url, headers=bearer, timeout=30)
        try:
            case.validate_response(answer, checks=CHECKS)
        except BaseException as failure:
            sent_and_got = f"{answer.request.url} {str(case.body)[:300]} {answer.text[:300]}"
            raise AssertionError(
                f"{getattr(failure, 'exceptions', failure)} {sent_and_got}"
            ) from None

    one()
