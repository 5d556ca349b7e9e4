"""Compares passthrough with nginx, on downloads and open streams. See docs/performance.md."""

import os
import random
import resource
import socket
import ssl
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from benches.proxy import LARGE, Bench, Target, cpu_seconds, read_options
from benches.tables import Figures, percentiles, table
from tests.interop import mock
from tests.interop.harness import resident_megabytes

OPERATIONS = """
[operations.download]
service = "http1"
request = "GET /stream/{name}"
params.name = { type = "string" }
passthrough = true

[operations.events]
service = "events"
request = "GET /stream"
passthrough = true
"""

SIZE = 1 << 30
STREAMS = 1000
HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
EVENT = b'data: {"id":"chat-7","choices":[{"index":0,"delta":{"content":" word"}}]}\n\n'
CHUNK = b"%x\r\n%b\r\n" % (len(EVENT), EVENT)

# The API's end and the client's.
Stream = tuple[socket.socket, socket.socket]


def time_download(bench: Bench, target: Target) -> Figures:
    before, started = cpu_seconds(target.pids), time.perf_counter()
    size = bench.curl(target, "-o", os.devnull, "-w", "%{size_download}")
    if int(size) != SIZE:
        raise SystemExit(f"{target.name} gave {size} bytes")
    seconds, cpu = time.perf_counter() - started, cpu_seconds(target.pids) - before
    return SIZE / 1e6 / seconds, cpu * 1e3, sum(map(resident_megabytes, target.pids))


def read_through(end: socket.socket, wanted: bytes) -> None:
    seen = b""
    while wanted not in seen:
        seen += end.recv(4096) or raise_closed()


def raise_closed() -> bytes:
    raise SystemExit("a stream was closed")


def open_stream(bench: Bench, target: Target, api: socket.socket, tls: ssl.SSLContext) -> Stream:
    """One thread plays both ends. A target with no process is the API itself, without TLS."""
    url = urlsplit(target.url)
    client = socket.create_connection(("127.0.0.1", url.port), timeout=mock.PATIENCE)
    headers = f"Host: localhost\r\nAuthorization: Bearer {bench.token}\r\n"
    client.sendall(f"GET {url.path} HTTP/1.1\r\n{headers}\r\n".encode())
    far, _ = api.accept()
    far.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    far = tls.wrap_socket(far, server_side=True) if target.pids else far
    read_through(far, b"\r\n\r\n")
    far.sendall(HEAD + CHUNK)
    read_through(client, EVENT)
    return far, client


def time_events(target: Target, streams: list[Stream]) -> Figures:
    """From the API's write to the client's read, on each stream in turn."""
    times = []
    for far, client in streams * 10:
        started = time.perf_counter()
        far.sendall(CHUNK)
        read_through(client, EVENT)
        times.append(time.perf_counter() - started)
    return *percentiles(times), sum(map(resident_megabytes, target.pids))


def main() -> None:
    options = read_options(__doc__)
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        bench = Bench(folder, options.seconds, options.rounds)
        api = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        api.settimeout(mock.PATIENCE)
        port = api.getsockname()[1]
        service = mock.service("events", f"https://127.0.0.1:{port}", bench.tls)
        (bench.daemon.home / "conf.d/streams.toml").write_text(service + OPERATIONS)
        peer, nginx, daemon = bench.start(stack)
        events_peer, events_nginx = bench.peer("events", port, stack)
        ours = f"{bench.daemon.url}/proxy"
        os.sched_setaffinity(0, [int(bench.load[-1])])

        (folder / "stream").mkdir()
        for name, block in [("JSON", LARGE.encode()), ("random bytes", random.randbytes(1 << 20))]:
            with (folder / "stream/file").open("wb") as file:
                file.writelines([block] * (SIZE // len(block) + 1))
                file.truncate(SIZE)
                os.fsync(file)
            targets = [
                Target("nginx", [nginx], f"{peer}/stream/file", None),
                Target("enigmagent", [daemon], f"{ours}/http1/stream/file", None),
            ]
            rows = {target.name: partial(time_download, bench, target) for target in targets}
            table(bench.rounds, [f"1 GiB of {name}", "MB/s", "CPU ms", "RSS MB"], rows)

        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(bench.tls.cert, bench.tls.key)
        rows = {}
        for target in [
            Target("nginx", [events_nginx], f"{events_peer}/stream", None),
            Target("enigmagent", [daemon], f"{ours}/events/stream", None),
            Target("No proxy and no TLS", [], f"http://127.0.0.1:{port}/stream", None),
        ]:
            streams = [open_stream(bench, target, api, tls) for _ in range(STREAMS)]
            for end in (end for stream in streams for end in stream):
                stack.enter_context(end)
            rows[target.name] = partial(time_events, target, streams)
        table(bench.rounds, [f"An event, {STREAMS:,} streams", "p50 µs", "p99 µs", "RSS MB"], rows)


if __name__ == "__main__":
    main()
