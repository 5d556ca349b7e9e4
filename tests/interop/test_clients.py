"""Libraries with habits of their own, unchanged, under `run` and with the shipped presets."""

import json
import shutil
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest

from tests.interop import mock, models, offline, venvs
from tests.interop.harness import Certificates

SCRIPTS = Path(__file__).parent / "agents"
USAGE = {"input_tokens": 9, "output_tokens": 9}


def anthropic(request):
    is_done = models.TEXT.encode() in request.body
    call = {"type": "tool_use", "id": "toolu_1", "name": "read", "input": {}}
    content = [{"type": "text", "text": "Done."} if is_done else call]
    message = {"type": "message", "id": "msg_1", "content": content, "usage": USAGE}
    request.reply_json(message | {"stop_reason": "end_turn" if is_done else "tool_use"})


def openai(request):
    call = {
        "type": "function_call",
        "id": "fc_1",
        "call_id": "c",
        "name": "read",
        "arguments": "{}",
    }
    output = [{"type": "reasoning", "id": "rs_1", "summary": []}, call]
    if models.TEXT.encode() in request.body:
        content = [{"type": "output_text", "text": "Done.", "annotations": []}]
        output = [{"type": "message", "id": "msg_1", "role": "assistant", "content": content}]
    request.reply_json({"id": "resp_1", "output": output, "usage": USAGE})


HOSTS = {
    "api.anthropic.com": anthropic,
    "api.openai.com": openai,
    "openrouter.ai": lambda it: it.reply_json(
        {"data": [], "total_count": 0, "links": {"next": None}}
    ),
    "slack.com": lambda it: it.reply_json({"ok": True, "messages": [{"text": "Hello"}]}),
}


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    return Certificates(tmp_path_factory.mktemp("certificates"), list(HOSTS))


@pytest.fixture(scope="module")
def python():
    return venvs.pinned(SCRIPTS / "clients.txt")


@pytest.fixture(scope="module", autouse=True)
def network(program, python):
    with offline.private_network():
        yield


@pytest.fixture
def api(certificates):
    with offline.hosted(certificates, HOSTS) as api:
        yield api


@pytest.fixture
def user(installation, certificates, api, python, tmp_path):
    with offline.User(installation, certificates, tmp_path).serving() as user:
        user.path.insert(0, python.parent)
        yield user


@pytest.mark.parametrize(
    ("provider", "model"), [("anthropic", "claude-haiku-5-5"), ("openai", "gpt-5-mini")]
)
def test_vercels_sdk_runs_a_tool_loop_and_shows_a_refusal(user, api, provider, model):
    user.connect(f"{provider} --model {model}")
    user.grant(f"{provider}_*")
    (user.project / models.NOTES).write_text(models.TEXT)
    shutil.copy(SCRIPTS / "vercel.cjs", user.project)
    node = f"NODE_NO_WARNINGS=1 NODE_PATH={venvs.TOOLS}/node/lib/node_modules node"
    node += f" vercel.cjs {provider}"
    assert user.sh(f"{node} {model}") == "Done."
    posts = [it for it in api.received if it.line.startswith("POST")]
    assert [it.headers["Authorization"] for it in posts] == [f"Bearer {mock.KEY}"] * 2
    assert (b"item_reference" in posts[1].body) == (provider == "openai")
    assert f'Failed: `model` must be one of ["{model}"]' in user.sh(f"{node} {model}-2")


OPENROUTER = """
from openrouter import OpenRouter, errors
client = OpenRouter()
print(client.models.list().result.data)
try:
    client.chat.send(model="other/model", messages=[{"role": "user", "content": "Hi"}])
except errors.BadRequestResponseError as error:
    print(error.data.error.message)
"""


def test_openrouters_sdk_lists_models_and_raises_our_refusal(user, api):
    user.connect("openrouter")
    user.grant("openrouter_*")
    listed, refused = user.run("python", "-c", OPENROUTER).splitlines()
    assert (listed, refused) == ("[]", '`model` must be one of ["openai/gpt-4o"]')
    assert "offset=0" in api.received[-1].line and "limit=500" in api.received[-1].line


SLACK = """
import asyncio, os
from slack_sdk.web.async_client import AsyncWebClient

async def main():
    client, channel = AsyncWebClient(os.environ["SLACK_BOT_TOKEN"]), "C0123456789"
    history = await client.conversations_history(channel=channel, inclusive=True)
    thread = await client.conversations_replies(channel=channel, ts="1.2", limit=5)
    await client.chat_postMessage(channel=channel, text="Hi")
    print(history["messages"][0]["text"], thread["messages"][0]["text"])

asyncio.run(main())
"""


def test_slacks_async_client_reads_and_posts(user, api):
    user.connect("slack --channel C0123456789")
    user.grant("slack_*")
    assert user.run("python", "-c", SLACK) == "Hello Hello"
    _, thread, posted = api.received[-3:]
    query = parse_qs(urlsplit(thread.line.split()[1]).query)
    assert query == {"channel": ["C0123456789"], "ts": ["1.2"], "limit": ["5"]}
    assert json.loads(posted.body)["unfurl_links"] is False
