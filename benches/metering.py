"""What a meter and a dollar cap add to the CPU of a model's stream. See docs/performance.md."""

import json
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from http.client import HTTPConnection
from pathlib import Path

from benches.proxy import cpu_seconds, read_options
from benches.tables import Figures, table
from tests.interop import mock
from tests.interop.harness import Certificates, Installation, binary

# The length of the prompt in bytes, and the number of events in the answer.
STREAMS = [(2_000, 100), (100_000, 500), (1_000_000, 5_000)]
# Models write a few events in a millisecond at most, so each one comes by itself.
PAUSE = 0.0002

OPERATION = """
[operations.{name}]
service = "{name}"
request = "POST /{name}/messages"
passthrough = true
params.model = {{ type = "string" }}
params.messages = {{ type = "array", items = {{ type = "object" }} }}
"""
METER = 'meter = "anthropic"\nprices.m = { input = 4.0, output = 20.0 }\n'
LIMIT = '[[limits]]\noperations = "capped"\nsum = "usage.dollars"\nmax = 1000000\nper = "1d"\n'


def events(count: int) -> Iterator[bytes]:
    def event(kind: str, **fields: object) -> bytes:
        return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n".encode()

    yield event("message_start", message={"usage": {"input_tokens": 9, "output_tokens": 1}})
    for _ in range(count):
        time.sleep(PAUSE)
        yield event("content_block_delta", index=0, delta={"type": "text_delta", "text": " heron"})
    yield event("message_delta", usage={"output_tokens": count})


def measure(
    daemon: Installation, pid: int, token: str, name: str, size: int, count: int
) -> Figures:
    turn = {"role": "user", "content": [{"type": "text", "text": "The heron stands. " * 52}]}
    body = json.dumps({"model": "m", "max_tokens": count, "messages": [turn] * (size // 1000)})
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    connection, calls = HTTPConnection("127.0.0.1", daemon.port), max(1, 2000 // count)
    before = cpu_seconds([pid])
    for _ in range(calls):
        connection.request("POST", f"/proxy/{name}/{name}/messages", body, headers)
        if b"message_delta" not in connection.getresponse().read():
            raise SystemExit("the stream did not arrive")
    return [(cpu_seconds([pid]) - before) / calls * 1e6]


def main() -> None:
    rounds = read_options(__doc__).rounds
    with tempfile.TemporaryDirectory() as name:
        tls = Certificates(Path(name))
        daemon = Installation(binary("release"), Path(name) / "home")
        daemon.cli("secret set KEY --domain 127.0.0.1", mock.KEY)
        token = daemon.cli("agent add bench --allow *")
        with mock.serving(tls) as api:
            label = {"Content-Type": "text/event-stream"}
            api.answer = lambda it: it.stream(label, events(json.loads(it.body)["max_tokens"]))
            services = {"plain": "", "metered": METER, "capped": METER}
            tables = (
                mock.service(key, api.url, tls) + meter + OPERATION.format(name=key)
                for key, meter in services.items()
            )
            daemon.manifest("".join(tables) + LIMIT)
            with daemon.serve() as process:
                for size, count in STREAMS:
                    one = partial(measure, daemon, process.pid, token)
                    rows = {key: partial(one, key, size, count) for key in services}
                    table(rounds, [f"{size // 1000} kB, {count} events", "CPU µs/stream"], rows)
                    api.received.clear()
        if not any(row["dollars"] for row in json.loads(daemon.cli("usage --json"))):
            raise SystemExit("nothing was metered")


if __name__ == "__main__":
    main()
