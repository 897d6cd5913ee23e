"""The client's types say what the server really sends."""

from pydantic import TypeAdapter

from phaseboard import client as types
from tests.support.api_server import serving
from tests.support.small_app import Sum, payer, small_app


def test_each_answer_has_exactly_the_fields_of_its_type(open_board):
    pay, _ = payer()
    pay.authority_gate(lambda _: False)
    board = open_board(small_app(pay))
    board.run(Sum(amount=7))
    with serving(board) as client:
        client.create_token("reader", "viewer")
        [approval] = client.approvals()
        answers = [
            (types.Case, client.case("small", "1")),
            (types.Summary, client.summary("small")),
            (types.Approval, approval),
            (types.DecidedApproval, client.decide(approval["id"], "approve")),
            (types.Outcome, client.submit_cases("small", {"2": {"amount": "many"}})[0]),
            (types.Controls, client.pause("work")),
            (types.Token, client.tokens()[0]),
        ]
    for kind, answer in answers:
        assert TypeAdapter(kind).validate_python(answer, strict=True) == answer
