"""Accents in arguments, file names and output, where the locale is not UTF-8."""

import pytest

from tests.support.system import System

# Without the last two, Python itself takes the C locale for UTF-8.
ASCII = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}


@pytest.fixture
def run_under(running_shop, tmp_path):
    """`run_under(variables, *words)` runs a command on `running_shop`, where SKU crème exists."""
    running_shop.client.put_product("crème", name="Crème 茶", price="5", currency="USD")
    return lambda env, *words: System(tmp_path, env=env).run(*words, data=running_shop.data)


def test_an_ascii_locale_takes_and_prints_accents(run_under):
    done = run_under(ASCII, "stock", "crème")
    assert done.returncode == 0 and "CRÈME  Crème 茶" in done.stdout
    assert "déjà" in run_under(ASCII, "show", "déjà").stderr


def test_an_ascii_locale_reads_a_file_with_an_accent_in_its_name(run_under, tmp_path):
    (tmp_path / "thé.csv").write_text("sku,name,price,currency\nthé,Thé,2,USD\n", encoding="utf-8")
    assert run_under(ASCII, "import", "products", "thé.csv").stdout == "1 product: 1 created.\n"


def test_what_the_output_cannot_hold_is_escaped(run_under):
    done = run_under({"PYTHONIOENCODING": "ascii"}, "stock", "crème")
    assert done.returncode == 0 and r"Cr\xe8me \u8336" in done.stdout


@pytest.mark.parametrize("words", [["show"], ["stock"], ["token", "revoke"]])
def test_an_argument_that_is_no_text_is_named(run_under, words):
    done = run_under(ASCII, *words, "cr\udce8me")
    assert (done.returncode, done.stderr) == (2, "The argument b'cr\\xe8me' is not utf-8 text.\n")
