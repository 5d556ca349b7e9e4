"""The daemon's peak memory, at its default limits, when one agent asks for much and reads none."""

import json
import re
import socket
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from tests.interop import mock

CLIENTS, SIZE = 200, 8 << 20
# Half of what is asked for. One agent may have 256, and the allocator keeps some more.
MOST_MEBIBYTES = 800
LARGE = json.dumps("a line of text " * (SIZE // 15)).encode()

OPERATIONS = """
[operations.small]
service = "api"
request = "GET /small"

[operations.large]
service = "api"
request = "GET /large"
passthrough = true
timeout = "5m"

[operations.typed]
service = "api"
request = "GET /large"
returns = "body"
timeout = "5m"

[operations.held]
service = "api"
request = "GET /large/held"
returns = "body"

[[rules]]
operations = ["held"]
verdict = "ask"
"""
TOOL = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "typed"}}


def answer(request):
    with suppress(OSError):
        body = LARGE if request.path.startswith("/large") else b"{}"
        request.reply(200, {"Content-Type": "application/json"}, body)


@pytest.mark.parametrize("door", ["rest", "mcp", "passthrough", "approval"])
def test_unread_answers_stay_under_the_cap(installation, api, certificates, token, door):
    api.answer = answer
    installation.manifest(mock.service("api", api.url, certificates) + OPERATIONS)
    other = installation.cli("agent add other --allow small")
    with installation.serve() as daemon, ExitStack() as stack:
        line, body = "POST /operations/typed", ""
        if door == "mcp":
            line, body = "POST /mcp", json.dumps(TOOL)
        elif door == "passthrough":
            line = "GET /proxy/api/large"
        elif door == "approval":
            held = installation.curl(token, "held", {})[1]["approval"]
            installation.cli(f"approvals approve {held}")
            line = f"GET /approvals/{held}"
        request = (
            f"{line} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {token}\r\n"
            "Content-Type: application/json\r\nAccept: application/json, text/event-stream\r\n"
            f"Content-Length: {len(body)}\r\n\r\n{body}"
        )
        clients = [stack.enter_context(socket.socket(socket.AF_UNIX)) for _ in range(CLIENTS)]
        for client in clients:
            client.connect(str(installation.socket))
            client.sendall(request.encode())
        assert installation.curl(other, "small", {})[1]["ok"]
        starts = [client.recv(4096) for client in clients]
        assert installation.curl(other, "small", {})[1]["ok"]
        status = Path(f"/proc/{daemon.pid}/status").read_text()

    peak = int(re.search(r"VmHWM:\s*(\d+)", status)[1]) >> 10
    refused = sum(b"broker_busy" in start for start in starts)
    print(f"{door}: {peak} MiB at the peak, and {refused} of {CLIENTS} refused")
    assert peak < MOST_MEBIBYTES
    assert refused == 0 if door == "passthrough" else 0 < refused < CLIENTS
