"""The official MCP conformance suite, against /mcp."""

import http.client
import json
import re
import subprocess
from contextlib import closing
from fnmatch import fnmatch

import pytest

from tests.interop import mock
from tests.interop.harness import run

TOOLS = """
[operations.test_simple_text]
service = "api"
request = "GET /200"

[operations.test_error_handling]
service = "api"
request = "GET /500"
"""

BOTH = {"tools-list", "tools-call-simple-text", "tools-call-error"}
BOTH |= {"dns-rebinding-protection", "server-sse-multiple-streams"}
APPLY = {
    "2025-11-25": BOTH | {"server-initialize", "ping"},
    "2026-07-28": BOTH | {"server-stateless", "caching", "http-header-validation"},
}

SKIPPED = {
    "completion-complete": "only prompts and resources have completions",
    "elicitation-*": "a tool never asks the user",
    "http-custom-header-server-validation": "no tool's schema has x-mcp-header",
    "input-required-result-*": "a tool never asks the client for more input",
    "json-schema-2020-12": "it wants $schema and $ref, which model vendors refuse",
    "logging-set-level": "logging is not offered",
    "prompts-*": "prompts are not offered",
    "resources-*": "resources are not offered",
    "sep-2164-resource-not-found": "resources are not offered",
    "sep-2640-skills-*": "the skills extension is not offered",
    "server-session-lifecycle": "there are no sessions, since each request has its own token",
    "server-sse-polling": "an answer is one JSON document, so there is no stream to resume",
    "tasks-*": "the tasks extension is not offered",
    "tools-call-audio": "a result is JSON",
    "tools-call-elicitation": "a tool never asks the user",
    "tools-call-embedded-resource": "a result is JSON",
    "tools-call-image": "a result is JSON",
    "tools-call-mixed-content": "a result is JSON",
    "tools-call-sampling": "a tool never asks the client's model",
    "tools-call-with-logging": "logging is not offered",
    "tools-call-with-progress": "one API call has no progress to report",
}

# The checks that do not succeed, within the scenarios that apply.
ANY_ORIGIN = {"localhost-host-valid-accepted": "it sends Origin, and every web page is refused"}
EXCUSED = {
    "2025-11-25": {**ANY_ORIGIN, "server-sse-multiple-streams-session": "there are no sessions"},
    "2026-07-28": {
        **ANY_ORIGIN,
        "sep-2549-prompts-list-caching-hints": "prompts are not offered",
        "sep-2549-resources-list-caching-hints": "resources are not offered",
        "sep-2549-resources-read-caching-hints": "resources are not offered",
        "sep-2549-resources-templates-list-caching-hints": "resources are not offered",
        "sep-2575-missing-capability-http-400": "no tool needs a capability of the client",
        "sep-2575-server-rejects-undeclared-capability": "no tool needs a capability of the client",
        "sep-2575-server-honors-notification-filter": "only the bridge announces changes",
        "sep-2575-server-sends-prompts-list-changed-on-subscription": "prompts are not offered",
        "sep-2575-server-sends-subscription-ack": "only the bridge announces changes",
        "sep-2575-server-sends-tools-list-changed-on-subscription": "only the bridge announces",
        "sep-2575-server-tags-subscription-id": "only the bridge announces changes",
    },
}


@pytest.fixture(scope="module")
def scenarios():
    """Each of the suite's server scenarios, with the revisions that it is for."""
    listing = run(["conformance", "list", "--server"])
    return {name: tags.split(",") for name, tags in re.findall(r"- (\S+) \[(.*)\]", listing)}


def is_skipped(scenario):
    return any(fnmatch(scenario, pattern) for pattern in SKIPPED)


def test_each_scenario_either_applies_or_is_skipped_for_a_reason(scenarios):
    assert [skip for skip in SKIPPED if not any(fnmatch(name, skip) for name in scenarios)] == []
    for revision, applying in APPLY.items():
        of_revision = {name for name, tags in scenarios.items() if revision in tags}
        assert {name for name in of_revision if not is_skipped(name)} == applying
    assert all(is_skipped(name) or tags != ["extension"] for name, tags in scenarios.items())


def add_token(port, token):
    """The suite cannot send Authorization. Everything else, Host included, goes on as it came."""

    def forward(request):
        with closing(http.client.HTTPConnection("127.0.0.1", port)) as daemon:
            headers = {**request.headers, "Authorization": f"Bearer {token}"}
            daemon.request(request.command, request.path, request.body, headers)
            answer = daemon.getresponse()
            del answer.headers["Content-Length"]
            request.reply(answer.status, answer.headers, answer.read())

    return forward


@pytest.mark.parametrize("revision", APPLY)
def test_the_scenarios_that_apply_pass(
    revision, scenarios, installation, token, api, certificates, tmp_path
):
    installation.manifest(mock.service("api", api.url, certificates) + TOOLS)
    api.answer = lambda request: request.reply_json({}, int(request.path[1:]))
    with installation.serve(), mock.serving(None) as relay:
        relay.answer = add_token(installation.port, token)
        suite = ["conformance", "server", "--url", f"{relay.url}/mcp", "--suite", "all"]
        # Its status is always 1, since the skipped scenarios run too.
        subprocess.run([*suite, "--spec-version", revision, "-o", tmp_path / "out"], cwd=tmp_path)

    results = {
        re.fullmatch(r"server-(.*)-\d{4}-\d\d-\d\dT.*", path.parent.name)[1]: json.loads(
            path.read_text()
        )
        for path in tmp_path.glob("out/*/checks.json")
    }
    assert set(results) == {name for name, tags in scenarios.items() if revision in tags}
    checks = [check for name in APPLY[revision] for check in results[name]]
    # Even a refusal of what is not offered must be well formed.
    checks += [c for found in results.values() for c in found if c["id"] == "wire-schema-valid"]
    assert all(results[name] for name in APPLY[revision])
    unmet = {
        c["id"]: c.get("errorMessage") for c in checks if c["status"] not in ("SUCCESS", "INFO")
    }
    assert unmet.keys() == EXCUSED[revision].keys(), unmet
    # The suite would take a refusal for a result.
    assert {request.line for request in api.received} == {"GET /200", "GET /500"}
