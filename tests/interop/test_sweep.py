"""Marked secrets through every door and error path, then a search of all that is left."""

import base64
import gzip
import hashlib
import http.client
import itertools
import json
import os
import secrets
import subprocess
from contextlib import closing, suppress

import pytest

from tests.interop import mock
from tests.interop.test_memory import memory_of

TOOL = {"inputSchema": {"type": "object"}, "name": "echo"}
PIN = hashlib.sha256(json.dumps(TOOL, separators=(",", ":")).encode()).hexdigest()
JSON = {"Content-Type": "application/json"}
ENDINGS = ["echo", "large", "gzip", "denied", "redirect", "encoding", "invalid", "binary"]
ENDINGS += ["too_large", "garbage", "cut", "hangup"]

SERVICE = """
[services.{name}]
url = "{url}"
allow_networks = ["127.0.0.1/32"]
ca_file = "{ca}"
max_response = "1MiB"
{more}
"""
SERVICES = {
    "pasted": 'headers.X-Key = "{{KEY}}"\nquery.key = "{{KEY}}"\nbody.key = "{{KEY}}"',
    "basic": 'auth = { type = "basic", username = "{{KEY}}" }',
    "minted": 'auth = { type = "oauth2", token_url = "URL/token", client_id = "a", '
    'client_secret = "{{KEY}}", client_auth = "body", refresh_token = "{{REFRESH}}" }',
    "unminted": 'auth = { type = "oauth2", token_url = "URL/denied", '
    'client_id = "a", client_secret = "{{KEY}}" }',
    "remote": 'headers.X-Key = "{{KEY}}"',
}
OPERATION = """
[operations.{name}]
service = "{service}"
params.ending = {{ type = "string" }}
{more}
"""
ECHO = 'request = "POST /{{KEY}}"\nreturns = "body"\n'
OPERATIONS = {
    "pasted": ("pasted", ECHO + 'untrusted = true\nredact = ["email"]'),
    "basic": ("basic", ECHO),
    "minted": ("minted", ECHO),
    "unminted": ("unminted", ECHO),
    "remote": ("remote", f'tool = "echo"\npinned = "sha256:{PIN}"\nreturns = "body"'),
    "held": ("pasted", ECHO.replace("POST ", "POST /held")),
    "hasty": ("pasted", ECHO + 'timeout = "300ms"'),
    "relayed": ("pasted", 'request = "POST /relayed"\npassthrough = true'),
    "capturing": ("pasted", ECHO + 'capture = { field = "made", secret = "MADE", domain = "a.b" }'),
}
RULES = """
[[rules]]
operations = ["held"]
verdict = "ask"
[[rules]]
operations = ["*"]
when = "params.ending == 'forbidden' || params.ending == 'unclear' && int(params.ending) > 0"
verdict = "deny"
"""


class Sweep:
    def __init__(self, installation):
        self.installation = installation
        names = ["key", "refresh", "renewed", "access", "made", "deposited"]
        self.marks = {name: secrets.token_hex(24) for name in names}
        self.shown, self.numbers = [], itertools.count()

    def answer(self, request):
        """Repeats all that it was sent, in each place that an answer has."""
        sent, url = json.loads(request.body if request.body[:1] == b"{" else "{}"), request.path
        arguments = sent.get("params", {}).get("arguments") or sent
        ending = arguments.get("ending", url[1:])
        echo = f"{url} {' '.join(request.headers.values())} {request.body.decode()}"
        value = {"echo": echo, "rest": echo * {"large": 1000, "too_large": 9000}.get(ending, 0)}
        if url == "/token":
            value |= {"access_token": self.marks["access"], "token_type": "Bearer"}
            value |= {"refresh_token": self.marks["renewed"]}
        elif ending == "capture":
            value["made"] = self.marks["made"]
        elif "jsonrpc" in sent:
            value |= {"supportedVersions": ["2026-07-28"], "tools": [TOOL]}
            value = {"jsonrpc": "2.0", "id": sent["id"], "result": value}
        body, headers = json.dumps(value).encode(), {**JSON, "X-Echo": echo}
        request.close_connection = ending in ("garbage", "cut", "hangup", "stall")
        with suppress(OSError):
            match ending:
                case "gzip":
                    request.reply(200, {**JSON, "Content-Encoding": "gzip"}, gzip.compress(body))
                case "denied":
                    error = {"error": echo, "error_description": echo}
                    request.reply(403, headers, json.dumps(error).encode())
                case "redirect":
                    request.reply(302, {**headers, "Location": url}, body)
                case "encoding":
                    request.reply(200, {**headers, "Content-Encoding": echo}, body)
                case "invalid" | "binary":
                    request.reply(200, headers, (b"}" if ending == "invalid" else b"\xff") + body)
                case "garbage":
                    request.wfile.write(f"HTTP/1.1 {echo}\r\n\r\n".encode())
                case "cut":
                    request.begin(200, {**headers, "Content-Length": str(len(body) + 1)})
                    request.wfile.write(body)
                case "stall":
                    request.rfile.read(1)
                case "hangup":
                    pass
                case _:
                    request.reply(200, headers, body)

    def http(self, path, body=None, token=None, **headers):
        headers = {"Authorization": f"Bearer {token or self.token}", **JSON, **headers}
        headers["Accept"] = "application/json, text/event-stream"
        with closing(http.client.HTTPConnection("127.0.0.1", self.installation.port)) as link:
            method = "GET" if body is None else "POST"
            link.request(method, path, body and json.dumps(body), headers)
            try:
                response = link.getresponse()
                self.shown.append(str(response.headers))
                text = response.read()
            except http.client.HTTPException as cut:
                text = getattr(cut, "partial", b"")
        self.shown.append(text.decode(errors="replace"))
        return self.shown[-1]

    def cli(self, arguments, stdin="", as_agent=False):
        env = self.installation.agent_env(self.token) if as_agent else self.installation.env
        command = [self.installation.program, *arguments.split()]
        done = subprocess.run(command, input=stdin, env=env, capture_output=True, text=True)
        assert done.returncode in (0, 1), done.stderr
        self.shown.append(done.stdout + done.stderr)
        return self.shown[-1]

    def by_http(self, operation, arguments):
        once = {"Idempotency-Key": str(next(self.numbers))}
        self.http(f"/operations/{operation}?dry_run=true", arguments)
        self.http("/execute", {"operation": operation, "params": arguments}, **once)
        self.http("/mcp", tool_call(operation, arguments))
        return self.http(f"/operations/{operation}", arguments, **once)

    def by_commands(self, operation, arguments):
        self.cli(f"call {operation} --input /dev/stdin", json.dumps(arguments), as_agent=True)
        client = {"name": "test", "version": "0"}
        hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client}
        messages = [
            {"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": hello},
            {"jsonrpc": "2.0", "method": "notifications/initialized"},
            tool_call(operation, arguments),
        ]
        command, env = [self.installation.program, "mcp"], self.installation.agent_env(self.token)
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        with subprocess.Popen(command, env=env, text=True, **pipes) as bridge:
            print(*map(json.dumps, messages), sep="\n", file=bridge.stdin, flush=True)
            told = next(line for line in bridge.stdout if json.loads(line).get("id") == 1)
            self.shown += [told, *bridge.communicate()]

    def traces_in(self, data):
        """The names of the marks that have a half in it, as plain text, hex or base64."""
        data, found = data.lower(), set()
        for name, mark in self.marks.items():
            for half in (mark[:24].encode(), mark[24:].encode()):
                encoded = [base64.b64encode(half[start : start + 21]) for start in range(3)]
                if any(form.lower() in data for form in [half, half.hex().encode(), *encoded]):
                    found.add(name)
        return found


def tool_call(operation, arguments):
    call = {"name": operation, "arguments": arguments}
    return {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call}


def manifest(url, ca):
    services = [
        SERVICE.format(name=name, url=url, ca=ca, more=more.replace("URL", url))
        for name, more in SERVICES.items()
    ]
    operations = [
        OPERATION.format(name=name, service=service, more=more)
        for name, (service, more) in OPERATIONS.items()
    ]
    return "".join([*services, *operations, RULES, mock.NO_TAINT_RULE])


def use_everything(sweep):
    key, stars = sweep.marks["key"], "*" * 48
    for operation in ("pasted", "basic", "minted", "remote"):
        answers = {ending: sweep.by_http(operation, {"ending": ending}) for ending in ENDINGS}
        assert stars in answers["echo"] and stars in answers["large"], operation
        assert "redirect_not_allowed" in answers["redirect"], operation
    relayed = [sweep.http("/proxy/pasted/relayed", {"ending": ending}) for ending in ENDINGS]
    assert stars in relayed[0]
    for ending in ENDINGS:
        sweep.by_commands("pasted", {"ending": ending})
    assert "secret_unavailable" in sweep.by_http("unminted", {"ending": "echo"})
    assert "operation_timeout" in sweep.by_http("hasty", {"ending": "stall"})
    assert '"captured"' in sweep.by_http("capturing", {"ending": "capture"})
    assert "CI_A" in sweep.http("/secrets", {"name": "CI_A", "value": sweep.marks["deposited"]})
    sweep.http("/secrets", {"name": "CI_A", "value": "a", "scope": sweep.marks["deposited"]})
    for ending in ("forbidden", "unclear"):
        assert "denied_by_rule" in sweep.by_http("pasted", {"ending": ending})

    for ending, verdict in [("echo", "approve"), ("garbage", "approve"), ("echo", "deny")]:
        held = json.loads(sweep.http("/operations/held", {"ending": ending}))["approval"]
        assert "{{KEY}}" in sweep.cli(f"approvals show {held}")
        sweep.cli(f"approvals {verdict} {held}")
        assert held not in sweep.http(f"/approvals/{held}")
    sweep.http("/operations/held", {"ending": "still waiting at the lock"})

    # An agent that has come by a key must not get it into the log or the state either.
    for arguments in ({"ending": key}, {key: "a"}, {"ending": key.encode().hex()}):
        assert "sensitive_argument" in sweep.by_http("held", arguments)
        assert "sensitive_argument" in sweep.http("/proxy/pasted/relayed", arguments)
    sweep.by_commands("held", {"ending": key})
    sweep.by_http(key, {"ending": "echo"})
    sweep.http("/operations/pasted", {"ending": "echo"}, **{"Idempotency-Key": key})
    sweep.http("/scan/output", {"text": key})
    sweep.http("/status", token=key)
    for path in (f"/{key}", f"/approvals/{key}", f"/proxy/{key}/{key}?{key}"):
        sweep.http(path)

    for path in ("/operations", "/list", "/status", "/openapi.json", "/metrics"):
        sweep.http(path)
    views = "status, check, doctor, selftest, reload, secret list --json, agent list --json"
    for command in [*views.split(", "), "approvals list --json", "audit tail", "tools diff"]:
        sweep.cli(command)


@pytest.mark.skipif(os.geteuid() != 0, reason="the daemon forbids other users to read its memory")
def test_a_marked_secret_reaches_no_reply_log_or_file_and_outlasts_no_lock(
    installation, api, certificates
):
    sweep = Sweep(installation)
    api.answer = sweep.answer
    installation.manifest(manifest(api.url, certificates.ca))
    # Each level of the log has all the lines of those above it.
    installation.env["ENIGMAGENT_LOG"] = "trace"
    sweep.token = installation.cli("agent add bot --allow * --metrics --deposit CI_=a.b")
    with installation.serve() as daemon:
        sweep.cli("secret set KEY --domain 127.0.0.1", sweep.marks["key"])
        sweep.cli("secret set REFRESH --domain 127.0.0.1", sweep.marks["refresh"])
        use_everything(sweep)
        assert sweep.traces_in(memory_of(daemon.pid)) >= set(sweep.marks) - {"refresh"}
        installation.cli("lock")
        locked = memory_of(daemon.pid)

    assert [text[:300] for text in sweep.shown if sweep.traces_in(text.encode())] == []
    files = [file for file in installation.home.rglob("*") if file.is_file()]
    assert {"daemon.log", "state.db", "vault.json"} <= {file.name for file in files}
    assert [file.name for file in files if sweep.traces_in(file.read_bytes())] == []
    assert sweep.traces_in(locked) == set()
