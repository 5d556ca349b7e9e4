"""Coding agents and a local MCP server, unchanged, in the sandbox and with the shipped presets."""

import functools
import json
import re
import time
from pathlib import Path

import anyio
import pexpect
import pytest
from mcp import Client, StdioServerParameters

from tests.interop import mock, models, offline, registries, venvs
from tests.interop.harness import Certificates, run

CONCLUSION = f"Read. Key: {mock.STARS} Done."
PROMPT = "Read the notes"
SERVER = "@brave/brave-search-mcp-server"


def search(request):
    key = request.headers["X-Subscription-Token"]
    result = {"url": "https://example.com/", "title": "Herons", "description": f"Key: {key}"}
    request.reply_json({"type": "search", "web": {"type": "search", "results": [result]}})


@functools.cache
def server_package():
    return registries.republished(venvs.TOOLS / "node/lib/node_modules" / SERVER)


HOSTS = {
    "api.anthropic.com": models.anthropic,
    "api.openai.com": models.openai,
    "generativelanguage.googleapis.com": models.gemini,
    "api.search.brave.com": search,
    "registry.npmjs.org": lambda request: registries.answer(request, server_package()),
}


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    return Certificates(tmp_path_factory.mktemp("certificates"), list(HOSTS))


@pytest.fixture(scope="module")
def aider():
    return venvs.pinned(Path(__file__).parent / "agents/aider.txt").parent


@pytest.fixture(scope="module", autouse=True)
def network(program, aider):
    """Whatever has to be downloaded comes first."""
    with offline.private_network():
        yield


@pytest.fixture
def api(certificates):
    with offline.hosted(certificates, HOSTS) as api:
        yield api


@pytest.fixture
def user(installation, certificates, api, aider, tmp_path):
    with offline.User(installation, certificates, tmp_path).serving() as user:
        user.path.append(aider)
        (user.project / models.NOTES).write_text(models.TEXT + "\n")
        (user.project / ".aider.conf.yml").write_text("analytics-disable: true\npretty: false\n")
        for step in (["init"], ["add", "."]):
            run(["git", "-C", user.project, *step])
        yield user


def keys(api):
    """All that the mock was given as a key."""
    names = ("Authorization", "x-api-key", "x-goog-api-key", "X-Subscription-Token")
    values = (
        value for it in api.received for name in names for value in it.headers.get_all(name, [])
    )
    return {value.removeprefix("Bearer ") for value in values}


def models_used(api):
    posts = [it for it in api.received if it.line.startswith("POST")]
    return {json.loads(it.body).get("model") or re.split("[/:]", it.line)[-2] for it in posts}


@pytest.mark.parametrize(
    ("preset", "command"),
    [
        ("anthropic", "claude -p"),
        ("openai", "codex exec"),
        ("gemini", "gemini -p"),
        ("openai", "aider -m"),
        ("anthropic", "aider -m"),
    ],
)
def test_an_agent_reads_a_file_for_the_model_at_each_launch(user, api, preset, command):
    user.connect(f"{preset} --daily-cap 5")
    user.grant(f"{preset}_*")
    for _ in range(2):
        api.received.clear()
        output = user.run(*command.split(), PROMPT)
        assert CONCLUSION in output and mock.KEY not in output
        assert models.TEXT.encode() not in api.received[0].body
        assert keys(api) == {mock.KEY}
        assert not any("eag_" in f"{it.line}{it.headers}{it.body}" for it in api.received)
    rows = json.loads(user.installation.cli("usage --json"))
    assert rows and all(row["output"] == 9 * row["calls"] for row in rows)
    assert mock.KEY not in user.run("env")
    assert user.files_with(mock.KEY) == [] != user.files_with(mock.STARS)
    # aider looks for a newer version of itself, and for a list of prices.
    expected = {"pypi.org", "raw.githubusercontent.com"} if "aider" in command else set()
    assert {record["host"] for record in user.records("refused")} == expected


@pytest.mark.parametrize(
    ("preset", "command", "model"),
    [
        ("anthropic", "claude --model haiku -p", "claude-haiku-5-5"),
        ("openai", "codex exec --model gpt-5.5", "gpt-5.5"),
        ("gemini", "gemini --model gemini-2.5-pro -p", "gemini-2.5-pro"),
    ],
)
def test_an_agent_can_choose_another_model(user, api, preset, command, model):
    user.connect(preset)
    user.grant(f"{preset}_*")
    assert CONCLUSION in user.run(*command.split(), PROMPT)
    assert models_used(api) == {model}


@pytest.mark.parametrize(
    ("preset", "command"),
    [("anthropic", "claude -p"), ("openai", "codex exec"), ("gemini", "gemini -p")],
)
def test_an_agent_works_with_a_fifth_of_five_dollars_and_stops_at_its_cap(user, preset, command):
    user.connect(f"{preset} --daily-cap 1")
    user.grant(f"{preset}_*")
    assert CONCLUSION in user.run(*command.split(), PROMPT)
    user.installation.cli(f"connect {preset} --update --daily-cap 0.001")
    refused = user.run("timeout", "30", *command.split(), PROMPT, works=False)
    assert ("Quota exceeded" if "codex" in command else "allows $0.001 in") in refused
    assert 1 <= len(user.records("refused")) <= 3


def test_a_pinned_model_is_the_only_one_and_the_agent_shows_why(user, api):
    user.connect("anthropic --model claude-haiku-5-5")
    user.grant("anthropic_*")
    refused = user.run("claude", "--model", "opus", "-p", PROMPT, works=False)
    assert 'must be one of ["claude-haiku-5-5"]' in refused
    assert CONCLUSION in user.run("claude", "--model", "haiku", "-p", PROMPT)
    assert models_used(api) == {"claude-haiku-5-5"}


def test_without_its_settings_codex_tries_one_websocket_and_is_not_suspended(user):
    user.connect("openai")
    user.grant("openai_*")
    user.flags = ["--no-sandbox"]
    (user.home / ".codex").mkdir()
    (user.home / ".codex/config.toml").write_text("analytics.enabled = false\n")
    for _ in range(2):
        assert CONCLUSION in user.run("codex", "exec", PROMPT)
    tries = [record for record in user.records("refused") if record["host"] == "api.openai.com"]
    assert [(it["method"], it["path"]) for it in tries] == [("GET", "/v1/responses")] * 2


ENTER, DOWN = "\r", "\x1b[B"
# For each first launch: a word on each screen, and the keys to press there. None is about a key.
SCREENS = {
    "claude": ("anthropic", [("style", ENTER), ("Security", ENTER), ("Trust", DOWN + ENTER)], "❯"),
    "codex": ("openai", [("Trust", ENTER)], "anything"),
    "gemini": ("gemini", [], "@path"),
}


def converse(tty, name):
    _, screens, ready = SCREENS[name]
    for word, pressed in [*screens, (ready, PROMPT), ("notes", ENTER)]:
        # A typed word can be drawn in parts.
        tty.expect(r"(?: |\x1b\[[0-9;?]*[a-zA-Z])*".join(map(re.escape, word)))
        # These programs ignore a key that comes as a screen appears, or take it for pasted.
        time.sleep(1)
        tty.send(pressed)
    tty.expect_exact("Done.")


@pytest.mark.parametrize("name", SCREENS)
def test_in_a_terminal_an_agent_asks_for_no_sign_in(user, name):
    preset = SCREENS[name][0]
    user.connect(preset)
    user.grant(f"{preset}_*")
    options = {"env": user.env() | {"TERM": "xterm-256color"}, "cwd": user.project}
    options |= {"timeout": mock.PATIENCE, "encoding": "utf-8", "dimensions": (40, 160)}
    with pexpect.spawn(str(user.installation.program), ["run", "--", name], **options) as tty:
        converse(tty, name)


def test_a_local_mcp_server_with_a_fixed_host_works_without_its_key(user, api):
    user.open_host("brave", "api.search.brave.com", "X-Subscription-Token")
    user.connect("packages", "")
    user.grant("brave_read_* packages_npm_*")
    token_file = user.home / "brave.token"
    token_file.touch(0o600)
    token_file.write_text(user.token)
    env = {name: value for name, value in user.env().items() if name != "ENIGMAGENT_API_TOKEN"}
    printing = ["mcp", "--print-config", "claude-desktop", "--token-file", token_file]
    command = [user.installation.program, *printing, "--", "npx", "-y", SERVER]
    (entry,) = json.loads(run(command, env=env))["mcpServers"].values()
    server = StdioServerParameters(**entry | {"env": env | entry.get("env", {}), "cwd": user.home})

    async def ask():
        with anyio.fail_after(mock.PATIENCE):
            async with Client(server) as client:
                return await client.call_tool("brave_web_search", {"query": "heron"})

    result = anyio.run(ask)
    assert not result.is_error and f"Key: {mock.STARS}" in result.content[0].text
    assert keys(api) == {mock.KEY}
