import json

import httpx
import pytest

from bench.drafts import SAMPLES, ordered, stock_up
from phaseboard import Conflict, Invalid
from phaseboard.shop.app import order_app
from phaseboard.shop.assistant import mail, wording
from phaseboard.shop.assistant.drafts import Draft
from phaseboard.shop.assistant.questions import answer_of
from phaseboard.shop.settings import ShopSettings
from tests.support.api_server import serving
from tests.support.promises import check_board
from tests.support.scripted_models import Script, ScriptedServer
from tests.support.system import System

TEXT = "2 blue mugs and a steel kettle, please"
RIGHT = {"MUG-B": 2, "KET-1": 1}
EMAIL = (
    "From: =?utf-8?q?Zo=C3=AB_Okafor?= <zoe@example.com>\r\nSubject: Order\r\n"
    "Content-Type: text/html; charset=utf-8\r\n\r\n"
    "<style>p {top: 1px}</style><p>2 blue\r\nmugs &amp; a steel kettle</p><p>Zoë</p>"
)


def lines(quantities, **more):
    return json.dumps({"lines": [{"sku": s, "quantity": n} | more for s, n in quantities.items()]})


@pytest.fixture
def model_server():
    """A scripted model behind HTTP, which drafts the right order unless told otherwise."""
    with ScriptedServer(Script(lines(RIGHT))) as server:
        yield server


@pytest.fixture
def open_assistant(open_board, model_server):
    """Opens a shop's TestBoard whose model gives these answers. Its promises are checked."""
    boards = []

    def open_shop(*answers, **settings):
        model_server.script.answers = answers or model_server.script.answers
        settings |= {"model": "local:small", "model_url": model_server.url, "shipping": "auto"}
        boards.append(board := open_board(order_app(ShopSettings(**settings))))
        stock_up(board)
        return board

    yield open_shop
    for board in boards:
        check_board(board)


def draft(board, text=TEXT, **more):
    return board.run({"text": text, "payment": {"method": "invoice"}} | more, workflow="draft")


def test_without_a_model_the_shop_has_no_drafts_or_questions():
    assert not {"draft", "question"} & order_app(ShopSettings()).workflows.keys()


def test_a_draft_waits_for_a_person_and_then_is_an_order_at_catalog_prices(open_assistant):
    case = draft(board := open_assistant())
    assert "2 x Blue mug, 1 x Steel kettle" in case.approval["reason"] and not ordered(case)
    assert ordered(case.approve().expect("placed")) == RIGHT
    order = board.case("draft-1", "order").expect("confirmation")
    assert order.read().stored.amount == "12.00 USD"
    assert order.events("submitted")[0]["actor"] == "test"


def test_a_person_may_edit_or_reject_a_draft_but_not_beyond_the_catalog(open_assistant):
    case = draft(board := open_assistant())
    with pytest.raises(Invalid, match="no GHOST"):
        case.approve(edit=json.loads(lines({"ghost": 1})))
    with pytest.raises(Conflict):
        case.cancel()
    assert ordered(case.approve(edit=json.loads(lines({"mug-r": 9})))) == {"MUG-R": 9}
    assert not ordered(draft(board).reject().expect("discarded"))
    assert not ordered(draft(board).approve(edit={"lines": []}).expect("discarded"))


WRONG = {
    "a product not named": lines({"LAMP-F": 2}),
    "a quantity not named": lines({"MUG-B": 20}),
    "a price": lines(RIGHT, unit_price="0.01"),
    "a line twice": lines(RIGHT | {"mug-b": 2}),
    "a line left out": lines({"MUG-B": 2}),
    "swapped quantities": lines({"MUG-B": 1, "KET-1": 2}),
    "the wrong colour": lines({"MUG-R": 2, "KET-1": 1}),
}


@pytest.mark.parametrize("wrong", WRONG.values(), ids=WRONG)
def test_what_the_text_does_not_say_goes_back_to_the_model(open_assistant, wrong):
    case = draft(open_assistant(wrong, lines(RIGHT), drafts="auto")).expect("placed")
    assert (len(case.events("refusal")), ordered(case)) == (1, RIGHT)


@pytest.mark.parametrize(
    ("text", "answer", "confidence"),
    [(f"Do not send {TEXT}", lines(RIGHT), 0.5), (TEXT, lines({}), 0), (TEXT, 503, 0)],
    ids=["the text is qualified", "the model stays wrong", "the model is down"],
)
def test_a_doubtful_draft_needs_a_person_even_when_drafts_are_automatic(
    open_assistant, text, answer, confidence
):
    case = draft(open_assistant(answer, drafts="auto"), text).expect(
        "placing", waiting_on="approval"
    )
    made = case.result(Draft)
    assert made.confidence == confidence and made.doubts[0] in case.approval["reason"]
    assert ordered(case.approve()) == RIGHT


def test_a_model_cannot_choose_how_an_order_is_paid_and_no_card_number_is_kept(
    open_assistant, model_server
):
    board = open_assistant(lines(RIGHT)[:-1] + ', "payment": {"method": "prepaid"}}')
    case = draft(board, f"{TEXT}. Card 4242 4242 4242 4242").approve()
    assert board.case("draft-1", "order").read().input.payment.method == "invoice"
    assert "4242" not in case.read().input.text + str(model_server.script.heard)
    with pytest.raises(Invalid, match="No payment provider"):
        draft(board, payment={"method": "card", "token": "ok"})


def test_plain_rules_doubt_every_sample_that_they_misread():
    sure = 0
    for text, label in SAMPLES["texts"].items():
        skus = wording.candidates(text, SAMPLES["products"].items())
        reading = wording.read(text, {sku: SAMPLES["products"][sku] for sku in skus})
        if reading.lines and not reading.doubts:
            sure += 1
            assert reading.lines == label, text
    assert sure >= 20


def ask(board, **more):
    question = {"order_id": "draft-1", "text": "Where is it?"} | more
    return answer_of(board.run(question, workflow="question").read())


@pytest.mark.parametrize(
    ("said", "passes"),
    [
        ("Hello! Order draft-1 has shipped. Thank you for asking.", True),
        ("I am sorry. The record does not say.", True),
        ("Order draft-1 was cancelled.", False),
        ("Its total is 1.20 USD.", False),
        ("Order draft-1 has shipped. We will refund you.", False),
        ("It is not so that Order draft-1 has shipped.", False),
        ("Hello!", False),
    ],
)
def test_an_answer_states_only_the_record_or_gives_way_to_it(open_assistant, said, passes):
    board = open_assistant(lines(RIGHT), json.dumps({"answer": said}), drafts="auto")
    draft(board)
    plain = (
        "Order draft-1 has shipped. It is for 2 x Blue mug, 1 x Steel kettle."
        " Its total is 12.00 USD."
    )
    answer = ask(board)
    assert (answer.answer, answer.source) == ((said, "model") if passes else (plain, "record"))


def test_another_customers_order_is_as_good_as_unknown(open_assistant, model_server):
    draft(board := open_assistant(drafts="auto"), customer={"id": "c1"})
    for asker in ({"id": "c2"}, {"email": "a@example.com"}, {}):
        assert ask(board, customer=asker).answer == "No order draft-1 was found."
    assert len(model_server.script.heard) == 1
    assert "has shipped" in ask(board, customer={"id": "c1"}).answer


def test_an_email_is_read_in_its_own_encoding_and_a_broken_one_is_refused():
    head = b"From: Zo\xc3\xab <z@example.com>\nContent-Type: text/plain; charset="
    read = mail.read_email(head + b"iso-8859-1\n\n2 caf\xe9 mugs")
    assert read == {"text": "2 café mugs", "customer": {"name": "Zoë", "email": "z@example.com"}}
    for broken in (b"2 mugs", head + b"nonsense\n\n2 mugs", head + b"utf-8\n\n2 caf\xe9 mugs"):
        with pytest.raises(Invalid, match="The email"):
            mail.read_email(broken)


def test_a_shop_drafts_confirms_and_answers_with_commands_and_http_alone(tmp_path, model_server):
    model_server.script.answers = [
        lines(RIGHT),
        lines(RIGHT),
        '{"answer": "Its total is 12.00 USD."}',
    ]
    (tmp_path / "order.eml").write_bytes(EMAIL.encode())
    with System(
        tmp_path, model="local:small", model_url=model_server.url, shipping="auto"
    ).up() as system:
        for sku in RIGHT:
            name = SAMPLES["products"][sku]
            system.client.put_product(sku, name=name, price="4", currency="USD", tracked=False)
        drafted = system.run("draft", "order", "order.eml", "--payment", "invoice", "--id", "7")
        assert "phaseboard approve 7" in drafted.stdout, drafted.stderr
        assert system.run("approve", "7").returncode == 0
        headers = {"authorization": f"Bearer {system.token}"}
        with httpx.Client(base_url=f"{system.url}/v1", headers=headers, timeout=60) as http:
            assert http.get("/drafts/7?wait=30").json()["order_id"] == "draft-7"
            body = {"id": "8", "email": EMAIL, "payment": {"method": "prepaid"}}
            made = http.post("/drafts?wait=30", json=body).json()
            assert (made["waiting_on"], made["confidence"]) == ("approval", 1)
            assert http.post("/drafts", json=body | {"text": TEXT}).status_code == 422
        system.client.order("draft-7", wait=30)
        assert system.run("ask", "draft-7", "How much?").stdout == "Its total is 12.00 USD.\n"
        assert system.run("ask", "9", "How much?").returncode == 1
    assert not any(word in str(model_server.script.heard) for word in ("Zo", "example.com"))


def test_the_client_submits_a_draft_and_asks_a_question(open_assistant):
    board = open_assistant(drafts="auto")
    new = {"id": "1", "text": TEXT, "payment": {"method": "invoice"}}
    asked = {"id": "1", "order_id": "none", "text": "Has it shipped?"}
    with serving(board) as client:
        assert client.submit_draft(new)["lines"] is None
        assert client.ask_question(asked, wait=0)["answer"] is None
        board.settle()
        made, answered = client.submit_draft(new), client.ask_question(asked)
    assert (made["lines"], made["order_id"]) == (json.loads(lines(RIGHT))["lines"], "draft-1")
    assert (answered["answer"], answered["source"]) == ("No order none was found.", "record")
