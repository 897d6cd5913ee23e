import asyncio
import subprocess
import sys

import httpx
import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from tests.support.api_server import ADMIN_TOKEN


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_the_official_client_works_a_case_and_is_refused_outside_its_phase(remote_agents, mode):
    case = remote_agents.board.submit({"order": "small"})

    async def work():
        headers = {"Authorization": f"Bearer {remote_agents.token}"}
        async with (
            httpx2.AsyncClient(headers=headers, trust_env=False) as http,
            Client(
                streamable_http_client(f"{remote_agents.admin.url}/mcp", http_client=http),
                mode=mode,
            ) as mcp,
        ):

            async def call(name, refused=False, **given):
                answer = await mcp.call_tool(name, given)
                assert answer.is_error == refused, answer
                return answer.structured_content

            tools = {tool.name: tool for tool in (await mcp.list_tools()).tools}
            assert "send_mail" not in tools
            assert tools["look_up"].description == "What was paid for an order."
            assert tools["refund"].input_schema["required"] == ["lease", "arguments"]

            turn = (await call("claim_case"))["turn"]
            lease = turn["lease"]
            paid = (await call("look_up", lease=lease, arguments=turn["input"]))["output"]
            await call("send_mail", True, lease=lease, arguments={"text": "hi"})
            wrong = await call("refund", True, lease=lease, arguments=paid | {"cents": 1})
            assert wrong["expected"] == {"cents": 500}
            await call("renew_lease", lease=lease)
            await call("refund", lease=lease, arguments=paid)
            await call("submit_result", lease=lease, result=paid)

            assert await call("claim_case") == {"turn": None}
            theirs = remote_agents.mailer.claim()["lease"]
            await call("send_mail", True, lease=theirs, arguments={"text": "hi"})
            await call("submit_result", True, lease=theirs)
            remote_agents.mailer.submit_result(theirs)

    asyncio.run(work())
    case.expect("closed")
    assert remote_agents.books.refunds == [500]
    codes = [event["code"] for event in case.events("refusal")]
    assert codes == ["not_approved", "mismatch", "wrong_agent", "wrong_agent"]


def test_only_an_agents_token_is_let_in(remote_agents):
    for token, status in (("wrong", 401), (ADMIN_TOKEN, 403)):
        headers = {"Authorization": f"Bearer {token}"}
        answer = httpx.post(
            f"{remote_agents.admin.url}/mcp", json={}, headers=headers, trust_env=False
        )
        assert answer.status_code == status


def test_the_server_starts_without_importing_the_extras():
    code = "import sys, phaseboard.api.app, phaseboard.jobs.dispatcher; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"mcp", "langchain", "opentelemetry.proto", "prometheus_client"} & set(loaded)
