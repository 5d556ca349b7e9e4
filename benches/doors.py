"""Compares the doors with each other and with nginx. See docs/performance.md."""

import http.client
import json
import os
import queue
import random
import socket
import statistics
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO
from urllib.parse import urlsplit

from benches.proxy import COLUMNS, LARGE, Bench, Target, cpu_seconds, read_options
from tests.interop import mock

OPERATIONS = """
[operations.pass_small]
service = "http1"
request = "GET /small"
passthrough = true

[operations.pass_stream]
service = "http1"
request = "GET /stream/{name}"
params.name = { type = "string" }
passthrough = true

[operations.pass_events]
service = "events"
request = "GET /stream"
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

EVENT = b'data: {"id":"chat-7","choices":[{"index":0,"delta":{"content":" word"}}]}\n\n'
STREAM_BYTES = 128 << 20

Figures = Sequence[float]


@dataclass
class Caller:
    """One client. `call` makes one small call, and returns the reply."""

    name: str
    pids: list[int]
    call: Callable[[], object]


class Doors:
    def __init__(self, bench: Bench, stack: ExitStack) -> None:
        self.bench, self.stack = bench, stack
        self.events = stack.enter_context(mock.serving(bench.tls))
        services = mock.service("events", self.events.url, bench.tls)
        (bench.daemon.home / "conf.d/doors.toml").write_text(services + OPERATIONS)
        peer, nginx, self.daemon = bench.start(stack)
        self.peers = {
            "http1": (peer, nginx),
            "events": bench.peer("events", self.events.server_port, stack),
        }
        script = 'echo "$ENIGMAGENT_URL $ENIGMAGENT_API_TOKEN"; exec cat'
        self.run, _, said = self.agent("run", "--", "sh", "-c", script)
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

    def proxies(self, service: str, path: str) -> list[Target]:
        """nginx, and then each way to a passthrough operation."""
        (peer, nginx), ours = self.peers[service], f"/proxy/{service}{path}"
        child = {"Authorization": f"Bearer {self.run_token}"}
        both = [self.daemon, self.run]
        return [
            Target("nginx", [nginx], peer + path, None),
            Target("Passthrough", [self.daemon], self.bench.daemon.url + ours, None),
            Target("Passthrough under `run`", both, self.run_url + ours, None, child),
        ]

    def callers(self) -> list[Caller]:
        """The first is what the others are compared with. A client library's row belongs here."""
        nginx, *passthrough = self.proxies("http1", "/small")
        bridge, requests, replies = self.agent("mcp")

        def over_stdio() -> str:
            requests.write(TOOL_CALL + "\n")
            return replies.readline()

        return [
            self.over_http(self.rest),
            self.over_http(self.rest, self.bench.daemon.socket),
            self.over_http(self.mcp),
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

    def time_download(self, target: Target) -> Figures:
        before, started, gigabytes = cpu_seconds(target.pids), time.perf_counter(), 0.0
        while (elapsed := time.perf_counter() - started) < self.bench.seconds:
            size = self.bench.curl(target, "-o", os.devnull, "-w", "%{size_download}")
            if int(size) != STREAM_BYTES:
                raise SystemExit(f"{target.name} gave {size} bytes")
            gigabytes += STREAM_BYTES / 1e9
        return (cpu_seconds(target.pids) - before) / gigabytes * 1e3, gigabytes / elapsed * 1e3

    def time_events(self, target: Target) -> Figures:
        """From the API's write to the client's read. One thread plays both parts."""
        asked: queue.Queue[mock.Request] = queue.Queue()
        ended = threading.Event()
        times: list[float] = []

        def hand_over(request: mock.Request) -> None:
            asked.put(request)
            ended.wait()

        def events() -> Iterator[bytes]:
            yield EVENT
            reply, end = client.getresponse(), time.perf_counter() + self.bench.seconds
            reply.read(len(EVENT))
            while (started := time.perf_counter()) < end:
                yield EVENT
                if reply.read(len(EVENT)) != EVENT:
                    raise SystemExit(f"{target.name} changed an event")
                times.append(time.perf_counter() - started)

        self.events.answer, url = hand_over, urlsplit(target.url)
        with closing(http.client.HTTPConnection(url.netloc, timeout=mock.PATIENCE)) as client:
            client.request("GET", url.path, headers=self.bench.headers(target))
            request = asked.get(timeout=mock.PATIENCE)
            request.stream({"Content-Type": "text/event-stream", "Connection": "close"}, events())
            ended.set()
        return percentiles(times)

    def table(self, columns: list[str], rows: Mapping[str, Callable[[], Figures]]) -> None:
        """Measures the rows in turns. The ratio is that of the first figure to the first row's."""
        rounds = [[measure() for measure in rows.values()] for _ in range(self.bench.rounds)]
        heads = [*columns[:2], f"vs {next(iter(rows))}", *columns[2:]]
        print(f"\n| {' | '.join(heads)} |\n|---|{'--:|' * (len(heads) - 1)}")
        for position, name in enumerate(rows):
            each = zip(*(figures[position] for figures in rounds), strict=True)
            first, *rest = (f"{statistics.median(values):,.0f}" for values in each)
            ratio = statistics.median(figures[position][0] / figures[0][0] for figures in rounds)
            print(f"| {' | '.join([name, first, f'{ratio:.2f}', *rest])} |", flush=True)


def percentiles(seconds: list[float]) -> Figures:
    """The 50th and 99th, in microseconds."""
    cuts = statistics.quantiles(seconds, n=100)
    return cuts[49] * 1e6, cuts[98] * 1e6


def main() -> None:
    options = read_options(__doc__)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        bench = Bench(folder, options.seconds, options.rounds)
        doors = Doors(bench, stack)
        # From here on this process is a client too.
        os.sched_setaffinity(0, [int(bench.load[-1])])

        print(COLUMNS)
        nginx, *passthrough = doors.proxies("http1", "/small")
        bench.compare("Small call", 32, [nginx, doors.rest, doors.mcp, *passthrough])

        rows = {caller.name: partial(doors.time_calls, caller) for caller in doors.callers()}
        doors.table(["Small call, one client", "p50 µs", "p99 µs", "CPU µs/call"], rows)

        (folder / "stream").mkdir()
        for name, block in [("JSON", LARGE.encode()), ("binary", random.randbytes(1 << 20))]:
            content = block * (STREAM_BYTES // len(block) + 1)
            (folder / "stream" / name).write_bytes(content[:STREAM_BYTES])
            targets = doors.proxies("http1", f"/stream/{name}")
            rows = {target.name: partial(doors.time_download, target) for target in targets}
            doors.table([f"{STREAM_BYTES >> 20} MiB of {name}", "CPU ms/GB", "MB/s"], rows)

        targets = doors.proxies("events", "/stream")
        rows = {target.name: partial(doors.time_events, target) for target in targets}
        doors.table(["One event of a stream", "p50 µs", "p99 µs"], rows)
        print(f"\naudit verify: {bench.daemon.cli('audit verify')}")


if __name__ == "__main__":
    main()
