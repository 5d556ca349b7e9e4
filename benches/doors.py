"""Compares the doors with each other and with nginx. See docs/performance.md."""

import http.client
import json
import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO
from urllib.parse import urlsplit

from benches.proxy import COLUMNS, Bench, Target, cpu_seconds, read_options
from benches.tables import Figures, percentiles, table
from enigmagent import VaultClient
from tests.interop.harness import run

OPERATIONS = """
[operations.pass_small]
service = "http1"
request = "GET /small"
passthrough = true
"""

REVISION = "2026-07-28"
META = {
    "io.modelcontextprotocol/protocolVersion": REVISION,
    "io.modelcontextprotocol/clientCapabilities": {},
}
TOOL_CALL = json.dumps(
    {
        "jsonrpc": "2.0",
        "id": 1,
        "method": "tools/call",
        "params": {"name": "http1_small", "arguments": {}, "_meta": META},
    }
)
MCP_HEADERS = {
    "Accept": "application/json, text/event-stream",
    "Content-Type": "application/json",
    "MCP-Protocol-Version": REVISION,
    "Mcp-Method": "tools/call",
    "Mcp-Name": "http1_small",
}


@dataclass
class Caller:
    """One client. `call` makes one small call, and returns the reply."""

    name: str
    pids: list[int]
    call: Callable[[], object]


class Doors:
    def __init__(self, bench: Bench, stack: ExitStack) -> None:
        self.bench, self.stack = bench, stack
        (bench.daemon.home / "conf.d/doors.toml").write_text(OPERATIONS)
        self.peer, self.nginx, self.daemon = bench.start(stack)
        script = 'echo "$ENIGMAGENT_URL $ENIGMAGENT_API_TOKEN"; exec cat'
        self.run, _, said = self.agent("run", "--no-sandbox", "--", "sh", "-c", script)
        self.run_url, self.run_token = said.readline().split()

        url = bench.daemon.url
        self.rest = Target("REST", [self.daemon], f"{url}/operations/http1_small", "")
        self.mcp = Target("MCP over HTTP", [self.daemon], f"{url}/mcp", TOOL_CALL, MCP_HEADERS)

    def agent(self, *arguments: str) -> tuple[int, IO[str], IO[str]]:
        """Starts an agent's command on the daemon's core. Returns its pid, input and output."""
        daemon = self.bench.daemon
        process = subprocess.Popen(
            [*self.bench.under_test, str(daemon.program), *arguments],
            env=daemon.agent_env(self.bench.token),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            bufsize=1,
        )
        self.stack.enter_context(process)
        assert process.stdin and process.stdout
        return process.pid, process.stdin, process.stdout

    def proxies(self) -> list[Target]:
        """nginx, and then each way to a passthrough operation."""
        ours = "/proxy/http1/small"
        child = {"Authorization": f"Bearer {self.run_token}"}
        both = [self.daemon, self.run]
        return [
            Target("nginx", [self.nginx], self.peer + "/small", None),
            Target("Passthrough", [self.daemon], self.bench.daemon.url + ours, None),
            Target("Passthrough under `run`", both, self.run_url + ours, None, child),
        ]

    def callers(self) -> list[Caller]:
        """The first is what the others are compared with."""
        nginx, *passthrough = self.proxies()
        bridge, requests, replies = self.agent("mcp")

        def over_stdio() -> str:
            requests.write(TOOL_CALL + "\n")
            return replies.readline()

        daemon, token = self.bench.daemon, self.bench.token
        client = self.stack.enter_context(VaultClient(socket=daemon.socket, api_token=token))
        command, env = [str(daemon.program), "call", "http1_small"], daemon.agent_env(token)
        return [
            self.over_http(self.rest),
            self.over_http(self.rest, self.bench.daemon.socket),
            self.over_http(self.mcp),
            Caller("Python client", [self.daemon], lambda: client.execute("http1_small").data),
            Caller("`enigmagent call`", [self.daemon], lambda: run(command, env=env)),
            Caller("MCP over stdio", [self.daemon, bridge], over_stdio),
            *map(self.over_http, [*passthrough, nginx]),
        ]

    def over_http(self, target: Target, unix: Path | None = None) -> Caller:
        url, headers = urlsplit(target.url), self.bench.headers(target)
        client = self.stack.enter_context(closing(http.client.HTTPConnection(url.netloc)))
        if unix:
            client.sock = socket.socket(socket.AF_UNIX)
            client.sock.connect(str(unix))
        # As bytes, it goes out in one packet with the headers.
        method, body = ("GET", None) if target.body is None else ("POST", target.body.encode())

        def call() -> bytes:
            client.request(method, url.path, body, headers)
            return client.getresponse().read()

        call()  # The daemon soon closes a connection that has shown no token.
        return Caller(target.name + (" on the Unix socket" if unix else ""), target.pids, call)

    def time_calls(self, caller: Caller) -> Figures:
        before, times = cpu_seconds(caller.pids), []
        end = time.perf_counter() + self.bench.seconds
        while (started := time.perf_counter()) < end:
            reply = caller.call()
            times.append(time.perf_counter() - started)
            if "acme" not in str(reply):
                raise SystemExit(f"{caller.name} does not reach the API: {str(reply)[:200]}")
        return *percentiles(times), (cpu_seconds(caller.pids) - before) / len(times) * 1e6


def main() -> None:
    options = read_options(__doc__)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        bench = Bench(folder, options.seconds, options.rounds)
        doors = Doors(bench, stack)
        # From here on this process is a client too.
        os.sched_setaffinity(0, [int(bench.load[-1])])

        print(COLUMNS)
        nginx, *passthrough = doors.proxies()
        bench.compare("Small call", 32, [nginx, doors.rest, doors.mcp, *passthrough])

        rows = {caller.name: partial(doors.time_calls, caller) for caller in doors.callers()}
        table(bench.rounds, ["Small call, one client", "p50 µs", "p99 µs", "CPU µs/call"], rows)

        print(f"\naudit verify: {bench.daemon.cli('audit verify')}")


if __name__ == "__main__":
    main()
