"""The expenses example is what its page shows, and does what the page says on a real server."""

import ast
import json
import shlex
import sqlite3
from contextlib import closing

import httpx

from tests.support.manual import blocks
from tests.support.paths import ROOT
from tests.support.servers import eventually
from tests.support.system import System

PAGE = blocks(ROOT / "docs/extending.md")
FILES = [path.read_text(encoding="utf-8") for path in (ROOT / "examples/expenses").glob("*.py")]
SUBMIT, *EXCERPTS = (block.text for block in PAGE if block.language == "python")


def test_each_excerpt_stands_in_the_example():
    assert [text for text in EXCERPTS if not any(text in file for file in FILES)] == []


def test_the_example_imports_only_public_modules():
    nodes = [node for file in FILES for node in ast.walk(ast.parse(file))]
    modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    inner = {name.split(".")[1] for name in modules if name.startswith("phaseboard.")}
    assert inner == {"ext", "testing"}


def test_the_walk_through(tmp_path, receiver):
    shell = "".join(block.text for block in PAGE if block.language == "sh")
    up, due, start, show, erase = (shlex.split(line)[1:] for line in shell.splitlines())
    with System(tmp_path, cwd=ROOT, webhook_networks="127.0.0.1").up(*up[1:]) as system:

        def run(words):
            done = system.run(*words)
            assert done.returncode == 0, done.stdout + done.stderr
            return done.stdout

        client = system.client
        client.request("POST", "/v1/webhooks", {"url": receiver.url, "events": ["*.paid_out"]})
        exec(SUBMIT, {"url": system.url, "token": system.token})
        with httpx.Client(base_url=system.url, headers={"Sec-Fetch-Site": "same-origin"}) as web:
            web.post("/sign-in", data={"token": client.create_token("reader", "viewer")})
            page = web.get("/payouts").text
            assert "12.50 EUR" in page and "Pay all" not in page
            assert web.post("/payouts").status_code == 403
        assert run(due).split() == ["CLAIM", "CENTS", "c1", "1250"]

        assert run(start) == "Payout march has started.\n"
        [(_, _, body)] = eventually(lambda: receiver.requests)
        paid = {"id": "c1", "cents": 1250, "iban": "XX00 1234", "payout": "payout-march"}
        assert json.loads(body)["data"] == paid
        eventually(lambda: client.case("claim", "c1")["current_phase"] == "paid")
        assert "paying -> paid" in run(show)

        run(erase)
        with closing(sqlite3.connect(system.data / "phaseboard.db")) as database:
            everything = "\n".join(database.iterdump())
        assert "XX00" not in everything and "'claim/c1',1250,NULL,'payout-march'" in everything
        assert "CREATE TABLE products" not in everything
