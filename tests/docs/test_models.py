import json
import re
from pathlib import Path

from phaseboard.agents.llm.plan import Plan
from tests.support.paths import ROOT
from tests.support.scripted_models import Script, ScriptedServer, call

PAGE = (ROOT / "docs" / "models.md").read_text("utf-8")


def blocks(language):
    return "\n".join(re.findall(rf"```{language}[^\n]*\n(.*?)```", PAGE, re.DOTALL))


def test_the_examples_run(open_board, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("amends.toml").write_text(blocks("toml"))
    page = {"__name__": "page"}
    script = Script(call("give_voucher", amount=200), call("give_voucher", amount=20))
    with ScriptedServer(script) as server:
        exec(blocks("python").replace("http://127.0.0.1:8080", server.url), page)
        case = open_board(page["app"]).run({"text": "Give me it all back.", "paid": 200})
    assert case.expect("settled").result(page["Voucher"]).amount == 20
    assert Plan(**json.loads(blocks("json"))).steps[0].tool == "give_voucher"
