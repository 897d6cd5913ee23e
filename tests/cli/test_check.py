import json
import sys
from datetime import timedelta
from types import SimpleNamespace

import pytest
from pydantic import BaseModel

from phaseboard import App, Case, Edge, Final, Misconfigured, Phase, State, Workflow
from phaseboard.ext.api import Routes
from phaseboard.ext.pages import Pages
from phaseboard.phases.graph import mermaid
from tests.support.small_app import Sum, payer, small_app


class Other(BaseModel):
    n: int = 0


def wrong_input(case: Case[Other], tools): ...
def wrong_result(case: Case[Sum], tools) -> Other | None: ...
def wrong_count(case): ...
def wrong_gate(args: Other): ...


def takes_nothing(): ...


def with_gate(gate):
    pay, _ = payer()
    pay.check_gate(gate)
    return small_app(pay)


def broken_state():
    state = State(Other())
    state.invariant(lambda other: other.n > 0)
    return state


@pytest.fixture
def command_on_app(command, monkeypatch):
    """`command_on_app(line, app)` runs a command on that App, and gives its status and output."""
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(line, app=None):
        monkeypatch.setitem(sys.modules, "mine", SimpleNamespace(app=app))
        ran = command(*line.split(), *(["--app", "mine:app"] if app else []))
        return ran.status, ran.out + ran.err

    return run


@pytest.mark.parametrize(
    ("app", "problem"),
    [
        (small_app(edges=[]), "'work' is a dead end"),
        (small_app(on_error=None), "'work' has no error route"),
        (small_app(on_deadline="late"), "has on_deadline but no deadline"),
        (small_app(edges=["ok", "other"]), "later edges are never tried"),
        (small_app("pay"), "names the tool 'pay', which the App does not have"),
        (App(small_app().workflow("small")), "'work' has no agent"),
        (small_app(act=wrong_input), "takes Other as the input, which is Sum"),
        (small_app(act=wrong_result), "but the result is Sum"),
        (small_app(act=wrong_count), "must take (case, tools)"),
        (with_gate(wrong_gate), "check gate 'wrong_gate' takes Other, but the input is Sum"),
        (with_gate(takes_nothing), "must take 1 or 2"),
        (small_app(state=broken_state()), "The initial Other breaks"),
    ],
)
def test_check_names_the_problem(command_on_app, app, problem):
    status, said = command_on_app("check --no-orders", app)
    assert status == 1 and problem in said


@pytest.mark.parametrize(
    ("declare", "problem"),
    [
        (lambda: small_app(wrong_gate), "names only, not the function 'wrong_gate'"),
        (lambda: Phase("p", tools=payer()[0]), "tools must be a list of"),
        (lambda: Phase("p", edges="done"), "names, not the str 'done'"),
        (lambda: Phase("p", on_error=Final("end")), "a phase's name, not the Final 'end'"),
        (lambda: Phase("p", backoff=2), "backoff must be a timedelta, not the int 2"),
        (lambda: Phase("p", result=dict), "result must be a pydantic model's class"),
        (lambda: Edge("end", after=wrong_gate), "after must be a list of functions"),
        (lambda: Workflow("w", input=dict, phases=[]), "input must be a pydantic model's class"),
        (lambda: Workflow("w", input=Sum, phases=["end"]), "must be Phases and Finals only"),
        (lambda: State(Other), "an instance of a pydantic model, not the class 'Other'"),
        (lambda: payer(timeout=5), "The tool 'pay': timeout must be a timedelta"),
        (lambda: App([]), "arguments must be Workflows only, not the list"),
        (lambda: App().agent(wrong_count), "must be a phase's name, not the function"),
    ],
)
def test_a_slip_in_a_declaration_is_named_where_it_is_made(declare, problem):
    with pytest.raises(Misconfigured, match=problem):
        declare()


def test_check_shows_what_only_observes_and_needs_no_data_folder(command_on_app, tmp_path):
    status, said = command_on_app("check", small_app(payer(observe=True)[0]))
    assert status == 0 and "Observe only: the tool pay" in said and "order@1" in said
    assert list(tmp_path.iterdir()) == []


def test_an_export_is_kept_and_checked_against(command_on_app):
    old, new = small_app(payer(idempotent=True)[0]), small_app(payer()[0])
    assert (
        command_on_app("export contracts out", old)[0]
        == command_on_app("export contracts out", old)[0]
        == 0
    )
    assert command_on_app("check --against out --contracts out", old)[0] == 0
    for line, problem in (
        ("check --against out", "1 breaking change since out:\ntool pay v1: 'idempotent' no"),
        ("check --contracts out", "tool pay v1 has drifted"),
        ("export contracts out", "higher version"),
    ):
        status, said = command_on_app(line, new)
        assert status == 1 and problem in said
    assert command_on_app("export contracts out", small_app(payer(version=2)[0]))[0] == 0
    assert command_on_app("check --against out", small_app(payer(version=2)[0]))[0] == 0
    assert command_on_app("check --against missing", old)[0] == 2


def test_the_contracts_setting_binds_the_order_app(command_on_app, monkeypatch, tmp_path):
    assert command_on_app("export contracts out")[0] == 0
    monkeypatch.setenv("PHASEBOARD_CONTRACTS", "out")
    assert "Imported: tool charge_card v1." in command_on_app("check")[1]
    assert command_on_app("export contracts out", small_app())[0] == 0
    assert "small v1 is for a workflow that the App does not have" in command_on_app("check")[1]


def test_a_draft_from_a_file_of_calls(command_on_app, tmp_path):
    calls = tmp_path / "calls.jsonl"
    lines = ['{"arguments": {"fee": "1.50"}, "output": 1}', "", '{"type": "transition"}']
    calls.write_text("\r\n".join(lines), "utf-8-sig")
    _, said = command_on_app("draft contract pay --calls calls.jsonl")
    assert json.loads(said)["properties"]["input"]["properties"]["fee"]["maximum"] == 1.5
    calls.write_text('\n{"arguments": {}}')
    status, said = command_on_app("draft contract pay --calls calls.jsonl")
    assert status == 2 and "line 2" in said


def test_graph_draws_orders_or_the_given_app(command_on_app):
    assert "    validating --> inventory_check" in command_on_app("graph")[1]
    edges = [Edge("ok", label="a;b", after=[wrong_count], observe=True)]
    assert command_on_app("graph", small_app(edges=edges, deadline=timedelta(1)))[
        1
    ].splitlines() == [
        "stateDiagram-v2",
        "    [*] --> work",
        "    work --> ok: a#59;b [wrong_count] (observe only)",
        "    work --> bad: error, deadline",
        "    work --> undone: undo",
        "    ok --> [*]",
        "    bad --> [*]",
        "    undone --> [*]",
    ]


def test_names_that_mermaid_would_misread_are_aliased():
    phases = [Phase("in-hand", edges=["state"]), Final("state")]
    drawn = mermaid(Workflow("w", input=Sum, phases=phases))
    assert 'state "in-hand" as _0' in drawn and "_0 --> _1" in drawn


def with_path(kind, path):
    app = small_app(payer()[0])
    part = Routes("mine") if kind == "route" else Pages()
    part.get(path)(lambda: None)
    app.add(part)
    return app


@pytest.mark.parametrize(
    ("kind", "path", "hidden", "first"),
    [
        ("route", "/orders", "/v1/orders", "/v1/orders"),
        ("route", "/orders/overdue", "/v1/orders/overdue", "/v1/orders/{id:text}"),
        ("route", "/{name}", "/v1/approvals", "/v1/{name}"),
        ("page", "/stock", "/stock", "/stock"),
    ],
)
def test_a_path_that_could_never_be_reached_is_refused(command_on_app, kind, path, hidden, first):
    status, said = command_on_app("check", with_path(kind, path))
    assert status == 1
    assert f"GET {hidden} would never be reached, because GET {first} is tried first" in said


def test_a_path_of_its_own_is_no_problem(command_on_app):
    assert command_on_app("check", with_path("route", "/orders/{id}/gifts"))[0] == 0
