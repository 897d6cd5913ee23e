import json
import subprocess
import sys
from datetime import timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from phaseboard import Gateway, Misconfigured, Model, ModelAgent, Prompt
from phaseboard.agents.llm.masking import Mask
from tests.support.llm_refund_app import PROMPT, Books, Claim, Refund, agent, desk, paid, pay
from tests.support.scripted_models import Script, ScriptedServer, call, result

PROVIDERS = ["openai:gpt-4.1", "anthropic:claude-sonnet-5-5", "local:small"]

pytestmark = pytest.mark.filterwarnings("ignore:Sampling parameters", "ignore:Model .* deprecated")


def over_http(server, name="local:small", **options):
    return Model(name, url=server.url, **options)


@pytest.mark.parametrize("name", PROVIDERS)
def test_each_provider_is_corrected_over_http_and_hears_nothing_personal(
    open_board, monkeypatch, name
):
    monkeypatch.setenv("OPENAI_API_KEY", "for-openai-only")
    monkeypatch.setenv("ANTHROPIC_API_KEY", "for-anthropic-only")
    script = Script(call("pay", amount=4), call("pay", amount=40, to="[email_1]"))
    with ScriptedServer(script) as server:
        board = open_board(desk(ModelAgent(Gateway(over_http(server, name)), PROMPT, finish=pay)))
        case = board.run(Claim(email="ann@example.com", text="Pay ann@example.com")).expect("done")
    assert board.use(Books).paid[0][1] == Refund(amount=40, to="ann@example.com")
    first, second = script.heard
    assert first["model"] == name.partition(":")[2]
    assert "amount must be 40" in str(second) and "example.com" not in str(script.heard)
    assert "-only" not in str([dict(headers) for headers in server.headers])
    assert ("signed_call_1" in str(second)) == name.startswith("anthropic")
    assert first.get("store", False) is False
    logged = case.events("model_call")[0]
    assert (logged["model"], logged["input_tokens"], logged["output_tokens"]) == (name, 11, 7)
    assert logged["prompt"].startswith("refund@3#")


@pytest.mark.parametrize("name", [*PROVIDERS, "openai:gpt-5-2025-08-07"])
def test_without_tools_the_result_is_asked_for_by_its_schema(open_board, name):
    script = Script('{"amount": 4}')
    with ScriptedServer(script) as server:
        app = desk(ModelAgent(Gateway(over_http(server, name)), PROMPT), tools=())
        assert open_board(app).run(Claim()).result(Refund).amount == 4
    assert "json_schema" in str(script.heard) and not script.heard[0].get("tools")
    assert script.heard[0].get("temperature") == (None if "-5" in name else 0)


@pytest.mark.parametrize("name", PROVIDERS)
def test_a_provider_that_is_away_uses_up_no_attempt_and_a_wrong_key_goes_to_a_person(
    open_board, name
):
    script = Script(429, 503, 500, 529, result(amount=1), 401)
    with ScriptedServer(script) as server:
        board = open_board(desk(ModelAgent(Gateway(over_http(server, name)), PROMPT)))
        assert len(board.run(Claim()).expect("done").events("outage")) == 4
        refused = board.run(Claim(text="Other")).expect(status="parked", reason="model_failed")
    assert "401" in refused.reason.message and "sk-secret" not in refused.story()


def test_the_next_model_is_asked_and_then_the_rules(open_board):
    with ScriptedServer(Script(503)) as down, ScriptedServer(Script(result(amount=2), 503)) as up:
        gateway = Gateway(over_http(down), over_http(up, "local:spare"), cache=None)
        board = open_board(desk(ModelAgent(gateway, PROMPT, otherwise=lambda *_: Refund(amount=3))))
        assert [board.run(Claim()).result(Refund).amount for _ in range(2)] == [2, 3]


def test_calls_beyond_the_rate_limit_go_to_the_next_model(open_board):
    limited, spare = Script(result(amount=1)), Script(result(amount=2), name="spare")
    gateway = Gateway(Model(limited.model, per_minute=0.01), spare.model, cache=None)
    board = open_board(desk(ModelAgent(gateway, PROMPT)))
    assert [board.run(Claim()).result(Refund).amount for _ in range(3)] == [1, 2, 2]


def test_the_cache_serves_only_the_same_request_of_the_same_customer(open_board, database_url):
    script = Script(call("pay", amount=40))
    app = desk(agent(script, finish=pay, cache=timedelta(hours=1)))
    board = open_board(app, database_url=database_url)

    def cached(**claim):
        return board.run(Claim(**claim)).events("model_call")[0]["cached"]

    hits = [cached(), cached(), cached(text="Refund me!"), cached(customer="c2")]
    board.advance(hours=2)
    assert [*hits, cached()] == [False, True, False, False, False]
    assert (len(script.heard), paid(board)) == (4, [40] * 5)


@pytest.mark.parametrize(
    ("name", "problem"),
    [("gpt", "PROVIDER:NAME"), ("openai:gpt-latest", "one version"), ("local:small", "URL")],
)
def test_a_model_that_cannot_work_is_refused_at_start(name, problem):
    with pytest.raises(Misconfigured, match=problem):
        Gateway(name)


def test_a_prompt_file_is_checked_and_an_edit_shows_in_its_label(tmp_path):
    file = tmp_path / "triage.toml"
    file.write_text('version = 2\ninstructions = "Sort it."')
    label = Prompt.load(file).label
    file.write_text('version = 2\ninstructions = "Sort it well."')
    assert label.startswith("triage@2#") and Prompt.load(file).label != label
    file.write_text('instructions = "Sort it."')
    with pytest.raises(Misconfigured, match="version: Field required"):
        Prompt.load(file)


def test_orders_need_no_extra_and_a_model_names_the_one_it_needs():
    code = """
import sys
sys.modules["pydantic_ai"] = None
import phaseboard.api.app, phaseboard.shop.app, phaseboard.shop.assistant.app
from phaseboard import Gateway, ModelAgent
Gateway("openai:gpt-4.1")
"""
    ended = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "Misconfigured: Models need the 'llm' extra" in ended.stderr


@pytest.mark.parametrize(
    "secret",
    [
        *("ann.o'neil+shop@mail.example.co.uk", "+44 20 7946 0958", "(555) 010-4477"),
        *("020 7946 0958", "+1 (555) 010 4477", "4242 4242 4242 4242", "221B Baker Street"),
        *("GB82 WEST 1234 5698 7654 32", "NW1 6XE", "ZOË", "Okafor", "Flat 9"),
    ],
)
def test_personal_data_is_masked_in_free_text(secret):
    people = {"customer": {"name": "Zoë Okafor"}, "ship_to": {"line2": "Flat 9", "country": "GB"}}
    hidden = Mask().hide({"text": f"Send 12 mugs, {secret}."} | people)
    assert hidden["text"].startswith("Send 12 mugs, [") and hidden["text"].endswith("_1].")
    assert "Okafor" not in str(hidden) and hidden["ship_to"]["country"] == "GB"


def test_a_signature_is_masked_and_business_data_is_not():
    plain = {"name": "Blue mug", "text": "1,200 of 85123A by 2027-03-01T10:00:00, 0.125 or 12.50"}
    assert Mask().hide(plain) == plain
    assert Mask().hide("Ann here.\nKind regards,\nAnn Lee") == (
        "[name_1] here.\nKind regards,\n[name_2]"
    )


PIECES = st.sampled_from(["[email_1]", "[name_2]", "a@b.co", "Ann", " ", "Thanks, ", "0123456789"])
TEXTS = st.lists(PIECES | st.text(max_size=3), max_size=6).map("".join)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.dictionaries(st.sampled_from(["email", "full_name", "note"]) | TEXTS, TEXTS, max_size=4))
def test_what_is_masked_comes_back_exactly(data):
    mask = Mask()
    assert mask.reveal(json.loads(json.dumps(mask.hide(data)))) == data
