import pytest
from pydantic import SecretBytes, SecretStr

from phaseboard.contracts.redaction import Redactor, hide_secrets
from phaseboard.contracts.rules import printable
from tests.support.system import System

REDACT = Redactor({"database_url": "postgresql://shop:open%20sesame@db/x", "token": "hunter22"})


@pytest.mark.parametrize(
    ("line", "left"),
    [
        ("redis://:p@ss1@host:6379/0 is down", "redis://:[hidden]@host:6379/0 is down"),
        ("login 'open sesame' failed", "login '[hidden]' failed"),
        ("sent hunter22", "sent [hidden]"),
        ("Authorization: Bearer abc.def-ghi", "Authorization: Bearer [hidden]"),
        ("GET /in?token=abc123&next=/", "GET /in?token=[hidden]&next=/"),
        ("Payment(token='a b', paid=True)", "Payment(token='[hidden]', paid=True)"),
        ('{"payment":{"token":"ok"}}', '{"payment":{"token":"[hidden]"}}'),
        ("No such token: tok_visa_1", "No such token: tok_[hidden]"),
        ("key sk_live_" + "a" * 24, "key sk_live_[hidden]"),
        ("pb_" + "x-" * 20, "pb_[hidden]"),
        ("with " + "0f" * 32, "with [hidden]"),
        ("[input_value={'name': 'A'}, input_type=dict]", "[input_value=[hidden], input_type=dict]"),
        ("for 'https://b.example/p?a=1&key=AbC9'", "for 'https://b.example/p?a=1&key=[hidden]'"),
        ("/f?X-Amz-Signature=0a1b&sig=c%3D", "/f?X-Amz-Signature=[hidden]&sig=[hidden]"),
        ("https://0123456789abcdefgh@git.example", "https://[hidden]@git.example"),
        ("X-Api-Key: abcdef123456789", "X-Api-Key: [hidden]"),
        ("order/1001 at http://127.0.0.1:8000/a@b", "order/1001 at http://127.0.0.1:8000/a@b"),
    ],
)
def test_a_secret_is_hidden_and_the_rest_is_kept(line, left):
    assert REDACT(None, "", {"exception": line}) == {"exception": left}


@pytest.mark.parametrize(
    "message",
    [
        "The Basic subscription has ended.",
        "Bearer certificates are not accepted.",
        "Invalid token: expired",
        "The key=value pair for SKU-10293847 is missing, see https://b.example/p?page=2",
    ],
)
def test_an_ordinary_message_is_left_alone(message):
    assert printable(message) == message


def test_a_secret_is_hidden_before_its_message_is_cut():
    assert "hunt" not in printable("x" * 985 + " redis://:hunter22@host")


def test_the_secrets_of_a_value_are_hidden_however_they_are_quoted():
    values = [SecretStr("open sesame/1"), {"pin": SecretStr("1234")}]
    said = hide_secrets("open%20sesame%2F1, open+sesame%2F1, 1234 and 912345", values)
    assert said == "[hidden], [hidden], [hidden] and 912345"


def test_fields_are_hidden_by_name_at_any_depth():
    event = {"a": [{"api_key": "x"}], "input_tokens": 5, "b": ValueError("hunter22")}
    assert REDACT(None, "", event) == {
        "a": [{"api_key": "[hidden]"}],
        "input_tokens": 5,
        "b": "ValueError('[hidden]')",
    }


def test_secrets_in_settings_are_hidden_at_any_depth():
    redactor = Redactor({})
    redactor.hide_secrets_in({"a": {"eu": SecretStr("sesame")}, "b": [SecretBytes(b"abraxas")]})
    assert redactor.clean("sesame, abraxas and salt") == "[hidden], [hidden] and salt"


def test_the_traceback_of_a_start_that_fails_is_readable_and_has_no_secret(tmp_path):
    (tmp_path / "broken.py").write_text('raise ValueError("no redis://app:s3cr3t@cache")')
    ran = System(tmp_path).run("controller", "--app", "broken:app", "--no-orders")
    assert ran.returncode == 2 and "s3cr3t" not in ran.stderr
    assert "\nValueError: no redis://app:[hidden]@cache\n" in ran.stderr
