from typing import Annotated

import pytest
from pydantic import SecretStr

from phaseboard import Misconfigured
from phaseboard.ext.settings import Settings, comma_list, from_text


class BankSettings(Settings):
    branch: str = "main"
    tellers: Annotated[list[str], from_text(comma_list)] = ()
    pin: int = 0
    login: SecretStr | None = None


def test_a_variable_is_stripped_and_a_blank_one_is_not_set(monkeypatch):
    for name, text in {"BRANCH": " north\n", "TELLERS": "ada, bo", "PIN": " ", "LOGIN": ""}.items():
        monkeypatch.setenv(f"PHASEBOARD_{name}", text)
    assert BankSettings.from_environment() == BankSettings(branch="north", tellers=["ada", "bo"])


def test_settings_made_in_code_ignore_the_shell(monkeypatch):
    monkeypatch.setenv("PHASEBOARD_BRANCH", "north")
    monkeypatch.setenv("PHASEBOARD_PIN", "wrong")
    assert (BankSettings().branch, BankSettings.model_validate({}).pin) == ("main", 0)


def test_a_wrong_variable_is_named_and_its_value_is_not_shown():
    with pytest.raises(Misconfigured, match=r"^PHASEBOARD_PIN: ") as refusal:
        BankSettings.from_environment({"PHASEBOARD_PIN": "12x4"})
    assert "12x4" not in refusal.value.message
