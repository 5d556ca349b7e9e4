"""The official Python MCP client, over stdio and HTTP."""

import json
from contextlib import asynccontextmanager

import anyio
import pytest
from mcp import Client, StdioServerParameters
from mcp.client.oauth import BearerAuth
from mcp.shared.subscriptions import ToolsListChanged
from mcp_types import ToolListChangedNotification

from tests.interop import mock

pytestmark = pytest.mark.anyio

MODES = {"2026-07-28": "auto", "2025-11-25": "legacy"}

OPERATIONS = """
[operations.create_issue]
service = "api"
description = "Open an issue"
request = "POST /repos/{repo}/issues"
params.repo = { enum = ["widgets", "docs"] }
params.title = { type = "string" }
returns = "body"

[operations.delete_repo]
service = "api"
request = "DELETE /repos/widgets"
"""

ISSUE = {"repo": "widgets", "title": "Größe 🐛\n{{KEY}}"}


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(params=MODES)
def revision(request):
    return request.param


@pytest.fixture
def connect(installation, api, certificates, token, revision):
    """Connects an agent that may only create issues."""
    installation.manifest(mock.service("api", api.url, certificates) + OPERATIONS)
    narrow = installation.cli("agent add narrow --allow create_issue")
    # The bridge starts just as a desktop client would start it.
    printed = json.loads(installation.cli("mcp --print-config claude-desktop"))
    bridge = printed["mcpServers"]["enigmagent"]
    bridge["env"] = dict.fromkeys(bridge["env"], narrow)
    transports = {
        "stdio": {"server": StdioServerParameters(**bridge)},
        "http": {"server": f"{installation.url}/mcp", "auth": BearerAuth(narrow)},
    }

    @asynccontextmanager
    async def connected(transport, **options):
        with anyio.fail_after(mock.PATIENCE):
            async with Client(**transports[transport], mode=MODES[revision], **options) as client:
                assert client.protocol_version == revision
                yield client

    return connected


async def names(client):
    return [tool.name for tool in (await client.list_tools()).tools]


@pytest.mark.parametrize("transport", ["stdio", "http"])
async def test_a_granted_tool_works_and_a_refusal_is_an_error_for_the_model(
    transport, connect, installation, api
):
    with installation.serve():
        async with connect(transport) as client:
            tool, built_in = (await client.list_tools()).tools
            created = await client.call_tool("create_issue", ISSUE)
            wrong = await client.call_tool("create_issue", {**ISSUE, "repo": "payroll"})
            ungranted = await client.call_tool("delete_repo")
            secrets = await client.call_tool(built_in.name)

    assert (tool.name, tool.description) == ("create_issue", "Open an issue")
    assert tool.input_schema["required"] == ["repo", "title"]
    assert (tool.annotations.read_only_hint, tool.annotations.destructive_hint) == (False, False)

    [sent] = api.received
    assert sent.line == "POST /repos/widgets/issues"
    assert json.loads(sent.body) == {"title": ISSUE["title"]}
    assert sent.headers["Authorization"] == f"Bearer {mock.KEY}"
    assert not created.is_error
    assert created.structured_content["data"] == {"seen": f"Bearer {mock.STARS}"}
    assert json.loads(created.content[0].text) == created.structured_content

    assert (wrong.is_error, wrong.structured_content["error"]) == (True, "invalid_arguments")
    assert "widgets" in wrong.structured_content["message"]
    assert ungranted.is_error
    assert ungranted.structured_content["error"] == "operation_not_allowed"
    assert [entry["name"] for entry in secrets.structured_content["entries"]] == ["KEY"]


@pytest.mark.parametrize("transport", ["stdio", "http"])
async def test_a_repeated_call_with_an_idempotency_key_writes_once(
    transport, connect, installation, api
):
    meta = {"enigmagent/idempotency-key": "the first issue"}
    with installation.serve():
        async with connect(transport) as client:
            first, again = [await client.call_tool("create_issue", ISSUE, meta=meta) for _ in "12"]
    assert (first.is_error, len(api.received)) == (False, 1)
    assert again.structured_content == first.structured_content


async def test_the_bridge_announces_changed_tools_across_a_restart(revision, connect, installation):
    tell, told = anyio.create_memory_object_stream(16)

    @asynccontextmanager
    async def announcements(client):
        if revision == "2025-11-25":
            yield told, ToolListChangedNotification
        else:
            async with client.listen(tools_list_changed=True) as subscription:
                yield subscription, ToolsListChanged

    with tell, told:
        async with (
            connect("stdio", message_handler=tell.send) as client,
            announcements(client) as (events, changed),
        ):
            assert await names(client) == ["enigmagent_list"]
            with installation.serve():
                assert isinstance(await anext(events), changed)
                assert await names(client) == ["create_issue", "enigmagent_list"]
            with installation.serve():
                installation.cli("agent grant narrow delete_repo")
                assert isinstance(await anext(events), changed)
                assert await names(client) == ["create_issue", "delete_repo", "enigmagent_list"]
                assert not (await client.call_tool("delete_repo")).is_error
