import json
from datetime import date
from decimal import Decimal
from typing import Annotated, Literal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field, create_model, field_validator

from phaseboard import App, Invalid, Misconfigured, tool
from phaseboard.contracts.changes import breaking_changes
from phaseboard.contracts.documents import read_contracts
from phaseboard.contracts.drafting import draft
from tests.support.shops import buy, shop_app, stock_up
from tests.support.small_app import Sum, payer, small_app


def export(app, folder, edit=lambda document: None, only=""):
    for contract in app.export_contracts():
        if only in contract.file_name:
            document = json.loads(contract.text())
            edit(document)
            (folder / contract.file_name).write_text(json.dumps(document))
    return folder


def at_most(limit):
    return lambda document: document["$defs"]["Sum"]["properties"]["amount"].update(maximum=limit)


def with_field(kind, default=..., *, side="input", **options):
    model, other = create_model("Model", x=(kind, default)), create_model("Other")

    def function(args):
        raise NotImplementedError

    takes, gives = (model, other) if side == "input" else (other, model)
    function.__annotations__ = {"args": takes, "return": gives}
    return App(tools=[tool(name="it", **options)(function)])


def changes(old, new):
    return "\n".join(breaking_changes(old.export_contracts(), new.export_contracts()))


def test_an_imported_limit_binds_that_app_alone(open_board, tmp_path):
    pay, paid = payer()
    bound = small_app(pay)
    bound.load_contracts(export(bound, tmp_path, at_most(100), only="pay"))
    board = open_board(bound)
    board.run(Sum(amount=100)).expect("ok")
    refused = board.run(Sum(amount=101)).expect("bad", reason="input_contract")
    assert refused.reason.message == "input.amount does not fit tool pay v1: maximum is 100."
    open_board(small_app(pay)).run(Sum(amount=102)).expect("ok")
    assert paid == [100, 102]


def test_an_imported_workflow_judges_input_and_results(open_board, tmp_path):
    app = small_app(act=lambda case, _: Sum(amount=case.input.amount * 2))
    app.load_contracts(export(app, tmp_path, at_most(100)))
    board = open_board(app)
    board.run(Sum(amount=50)).expect("ok")
    board.run(Sum(amount=51)).expect("bad", reason="edge_contract")
    with pytest.raises(Invalid, match="maximum is 100"):
        board.run(Sum(amount=101))


def test_a_limit_on_money_holds_although_money_travels_as_text(tmp_path):
    app = with_field(Annotated[Decimal, Field(gt=0, le=Decimal("99.99"))])
    [contract] = read_contracts(export(app, tmp_path))
    fits = [contract.judge("input", {"x": x}) is True for x in ("99.99", "100.00", "1E+3", "0", 5)]
    assert fits == [True, False, False, False, True]


def test_an_import_says_which_python_rules_did_not_travel(tmp_path):
    class Careful(Sum):
        @field_validator("memo")
        @classmethod
        def no_shouting(cls, memo):
            return memo.lower()

    @tool
    def pay(args: Careful) -> Sum: ...

    @pay.authority_gate
    def small_enough(args): ...

    theirs, ours = App(tools=[pay]), App(tools=[payer()[0]])
    lost = "not enforced here: authority gate small_enough, validator no_shouting"
    with pytest.warns(UserWarning, match=lost):
        ours.load_contracts(export(theirs, tmp_path))
    assert lost in ours.notes()[0]
    theirs.load_contracts(tmp_path)
    assert theirs.notes() == ["Imported: tool pay v1."]


def test_the_order_app_accepts_its_own_export(open_board, tmp_path):
    app = shop_app()
    app.load_contracts(export(app, tmp_path))
    assert len(app.imported) == len(app.tools) + len(app.workflows)
    assert breaking_changes(read_contracts(tmp_path), app.export_contracts()) == []
    stock_up(board := open_board(app))
    case = buy(board, 1)
    board.settle()
    case.expect("confirmation")


@pytest.mark.parametrize(
    ("code", "problem"),
    [
        (with_field(str, idempotent=True), "input.x is string, not integer"),
        (with_field(int), "'idempotent' no longer holds"),
        (with_field(int, idempotent=True, version=2), "the code is version 2"),
        (with_field(int, idempotent=True, side="output"), "input.x is gone"),
        (App(), "a tool that the App does not have"),
    ],
)
def test_a_tool_that_has_drifted_from_its_contract_is_refused(tmp_path, code, problem):
    with pytest.raises(Misconfigured, match=problem):
        code.load_contracts(export(with_field(int, idempotent=True), tmp_path))


@pytest.mark.parametrize(
    ("was", "now", "problem"),
    [
        ('"minimum"', '"minimun"', "'minimun' is not a keyword"),
        ('"minimum": 1', '"minimum": "one"', "not of type 'number'"),
        ('"minimum": 1', '"minimum": 1, "minimum": 2', "'minimum' is given twice"),
        ('"minimum": 1', '"minimum": NaN', "NaN"),
        ('"minimum": 1', '"pattern": "("', "regex"),
        ("#/$defs/Model", "#/$defs/Lost", "is not in the file"),
        ('"format": 1', '"format": 2', "format"),
        ('"draft": false', '"draft": true', "is a draft"),
        ("x-phaseboard", "x-other", "x-phaseboard"),
        ("{", "{,", "line 1"),
        ("{", "[" * 100_000, "recursion"),
    ],
    ids=lambda text: text[:20],
)
def test_a_damaged_file_is_refused_with_the_cause(tmp_path, was, now, problem):
    app = with_field(Annotated[int, Field(ge=1)])
    [file] = export(app, tmp_path).iterdir()
    file.write_text(file.read_text().replace(was, now, 1))
    with pytest.raises(Misconfigured, match=problem):
        app.load_contracts(file)


def test_a_reference_to_another_document_is_not_followed(tmp_path):
    (other := tmp_path / "other.txt").write_text("{}")
    app = with_field(int)
    export(app, tmp_path, lambda file: file["properties"].update(input={"$ref": other.as_uri()}))
    with pytest.raises(Misconfigured, match="never fetched"):
        app.load_contracts(tmp_path)


class Tree(BaseModel):
    branches: list["Tree"]


@pytest.mark.parametrize(
    ("wide", "narrow"),
    [
        (int | None, int),
        (float, int),
        (str, date),
        (Literal["a", "b"], Literal["a"]),
        (Annotated[int, Field(le=10)], Annotated[int, Field(le=9)]),
        (Decimal, Annotated[Decimal, Field(gt=0)]),
        (list[int | str], list[int]),
        (dict[str, Sum | Tree], dict[str, Tree]),
    ],
)
def test_input_may_only_widen_and_output_only_narrow(wide, narrow):
    assert "input.x" in changes(with_field(wide), with_field(narrow))
    assert changes(with_field(narrow), with_field(wide)) == ""
    assert "output.x" in changes(with_field(narrow, side="output"), with_field(wide, side="output"))
    assert changes(with_field(wide, side="output"), with_field(narrow, side="output")) == ""


def test_lost_guards_defaults_and_routes_are_breaking_changes():
    gated = with_field(int, 1)
    gated.tools["it"].authority_gate(lambda args: True)
    assert changes(gated, with_field(int, 2, observe=True)).splitlines() == [
        "tool it v1: the tool only observes.",
        "tool it v1: the authority gate <lambda> is gone.",
        "tool it v1: input.x no longer defaults to 1.",
    ]
    assert "x is now required" in changes(with_field(int, 1), with_field(int))
    assert changes(gated, App()) == "tool it v1: it is gone."
    assert "'work leads to undone' no longer" in changes(small_app(), small_app(undo=None))


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e9, 1e9) | st.text(max_size=3)
    | st.sampled_from(["12.50", "7", "0.1", "123456789012345.6789", "2027-03-01", "2027-13-45"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("abc"), inner),
    max_leaves=6,
)  # fmt: skip


@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(st.lists(JSON, min_size=1, max_size=4))
def test_a_draft_accepts_every_call_that_it_was_made_from(values):
    contract = draft("it", [{"arguments": value, "output": None} for value in values])
    assert [contract.judge("input", value) for value in values] == [True] * len(values)


def test_a_draft_is_enforced_once_reviewed(open_board, tmp_path):
    pay, _ = payer()
    board = open_board(small_app(pay))
    calls = [board.run(Sum(amount=n, memo="private")).events("tool_call")[0] for n in (5, 20)]
    text = draft("pay", calls).text()
    assert "private" not in text
    (tmp_path / "pay.json").write_text(text.replace('"draft": true', '"draft": false'), "utf-8-sig")
    app = small_app(pay)
    app.load_contracts(tmp_path)
    open_board(app).run(Sum(amount=21)).expect(reason="input_contract")
