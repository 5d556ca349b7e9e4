"""The APIs, daemons and traffic of the neighbours benchmark."""

import http.client
import itertools
import json
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from benches.proxy import KEY, LARGE, SERVICE, SMALL, UPSTREAM, Bench
from tests.interop import mock
from tests.interop.harness import Command, Installation, free_port, run

# The load has an nginx of its own, so that a modest call never waits at its API. It has no TLS,
# which leaves the cores to the daemon. `/sink` reads a whole body before it answers.
BULK_API = """
access_log off; default_type application/json; sendfile on;
client_max_body_size 0; client_body_buffer_size 65m;
server {{
    listen 127.0.0.1:{port} backlog=2048;
    location / {{ return 200 '{small}'; }}
    location /files/ {{ root {folder}; }}
    location /sink {{
        proxy_pass http://127.0.0.1:{port}/small; proxy_pass_request_body off;
        proxy_set_header Content-Length "";
    }}
}}
"""

PAYMENTS = """
[operations.pay]
service = "api"
request = "POST /small"
params.amount = { type = "integer" }
returns = ["user.login"]

[[limits]]
operations = ["pay"]
sum = "params.amount"
max = 1_000_000_000
per = "1d"
"""

# So that floods of child tokens, deposits and held calls stay legal.
ALLOWANCE = '[audit]\nallowance = "10GiB"\n'

# Arguments: the method, the body's file, and a prefix for idempotency keys, which may be empty.
FLOOD = """
init = function(arguments)
    wrk.method = arguments[1]
    if wrk.method ~= "GET" then wrk.body = io.open(arguments[2], "rb"):read("*a") end
    local same, prefix, count = wrk.format(), arguments[3], 0
    request = function()
        if prefix == "" then return same end
        count = count + 1
        wrk.headers["Idempotency-Key"] = prefix .. count
        return wrk.format()
    end
end
done = function(summary)
    io.write(string.format("\\n[%d, %d]", summary.requests, summary.errors.status))
end
"""

HEADERS = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
SLOW_ANSWER_SECONDS = 0.5


class Testbed:
    """Three APIs: `api` for the modest agent, `bulk` for loads, and `scripted` for slow answers."""

    def __init__(self, bench: Bench, stack: ExitStack) -> None:
        self.bench, folder, tls = bench, bench.folder, bench.tls
        (folder / "flood.lua").write_text(FLOOD)
        files = folder / "files"
        files.mkdir()
        (files / "download").write_text(LARGE * 40)
        (files / "result").write_text(f"[{','.join([LARGE] * 4)}]")
        items = [{"id": n, "score": n / 8, "tags": ["a", "b"], "open": True} for n in range(10_000)]
        (files / "records").write_text(json.dumps({**json.loads(SMALL), "items": items}))

        api, bulk = bench.ports["http1"], free_port()
        settings = UPSTREAM.format(small=SMALL, folder=folder, tls=tls, key=KEY, **bench.ports)
        stack.enter_context(bench.nginx("api", settings, api, bench.api))
        settings = BULK_API.format(small=SMALL, folder=folder, port=bulk)
        stack.enter_context(bench.nginx("bulk", settings, bulk, bench.api))
        self.scripted = stack.enter_context(mock.serving(None))
        self.scripted.answer = self.answer
        self.scripted_connections: set[object] = set()
        self.manifest = (
            SERVICE.format(name="api", port=api, tls=tls)
            + PAYMENTS
            + mock.service("bulk", f"http://127.0.0.1:{bulk}", tls)
            + mock.service("scripted", self.scripted.url, tls)
        )

    def answer(self, request: mock.Request) -> None:
        self.scripted_connections.add(request.client_address)
        request.close_connection = request.path == "/events"
        with suppress(OSError):
            if request.path == "/events":
                request.stream({"Content-Type": "text/event-stream"}, events())
                return
            if request.path == "/slow":
                time.sleep(SLOW_ANSWER_SECONDS)
            request.reply_json(json.loads(SMALL))


def events() -> Iterator[bytes]:
    while True:
        yield b"data: tick\n\n"
        time.sleep(0.5)


class Daemon:
    """A new installation, with the agents `busy`, `modest` and `idle`."""

    def __init__(self, testbed: Testbed, manifest: str = "", program: Path | None = None) -> None:
        self.testbed, self.seconds = testbed, testbed.bench.seconds
        self.folder = Path(tempfile.mkdtemp(dir=testbed.bench.folder))
        self.installation = Installation(program or testbed.bench.daemon.program, self.folder / "h")
        self.cli, self.port = self.installation.cli, self.installation.port
        # With a key file, no time and no peak of memory has Argon2 in it.
        key = self.folder / "machine.key"
        self.cli(f"vault machine-key add --key-file {key}")
        home = str(self.installation.home)
        self.installation.env = {"ENIGMAGENT_HOME": home, "ENIGMAGENT_KEY_FILE": str(key)}
        self.cli("secret set KEY --domain 127.0.0.1", KEY)
        self.busy = self.cli("agent add busy --allow *")
        self.modest = self.cli("agent add modest --allow api_small --allow pay --allow modest_*")
        self.cli("agent add idle --allow api_small")
        allowance = ALLOWANCE if self.accepts(ALLOWANCE) else ""
        self.installation.manifest(allowance + testbed.manifest + manifest)
        self.answered = self.refused = 0
        self.faults: list[str] = []
        self.floods = itertools.count()

    def accepts(self, manifest: str) -> bool:
        """An older program does not know every key."""
        self.installation.manifest(manifest)
        with suppress(RuntimeError):
            self.cli("check --manifest-only")
            return True
        return False

    @contextmanager
    def running(self, prefix: Command = ()) -> Iterator[subprocess.Popen[bytes]]:
        """Ends it with a kill, so that nothing waits for abandoned calls."""
        with self.installation.serve(prefix) as process:
            try:
                yield process
            finally:
                process.kill()

    @contextmanager
    def request(
        self, route: str, body: bytes | None, token: str
    ) -> Iterator[http.client.HTTPResponse]:
        method, path = route.split()
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)) as client:
            client.request(method, path, body, {**HEADERS, "Authorization": f"Bearer {token}"})
            with client.getresponse() as response:
                yield response

    def call(self, route: str, body: object, expect: str, token: str | None = None) -> bytes:
        """Makes one call, and notes a fault unless it succeeds with `expect` in its answer."""
        try:
            with self.request(route, encode(body), token or self.busy) as response:
                status, answer = response.status, response.read()
        except (OSError, http.client.HTTPException) as error:
            status, answer = 0, repr(error).encode()
        if 200 <= status < 300 and expect.encode() in answer:
            self.answered += 1
        else:
            self.faults.append(f"{route} gave {status} {answer[:200].decode(errors='replace')}")
        return answer

    def flood(
        self,
        connections: int,
        route: str,
        body: object,
        expect: str | None,
        token: str | None = None,
        *,
        is_idempotent: bool = False,
    ) -> None:
        """Repeats a call on each connection. wrk reads no answer, so one call is checked first."""
        if expect is not None:
            self.call(route, body, expect, token)
        method, path = route.split()
        number = next(self.floods)
        file = self.folder / f"body-{number}"
        file.write_bytes(encode(body) or b"")
        headers: Mapping[str, str] = {**HEADERS, "Authorization": f"Bearer {token or self.busy}"}
        wrk = ["wrk", "-t1", f"-c{connections}", f"-d{self.seconds}s", "--timeout", "60s"]
        wrk += [f"-H{name}: {value}" for name, value in headers.items()]
        wrk += ["-s", str(self.testbed.bench.folder / "flood.lua"), self.installation.url + path]
        output = run([*wrk, "--", method, file, f"{number}-" if is_idempotent else ""])
        calls, refused = json.loads(output.splitlines()[-1])
        self.answered += calls - refused
        self.refused += refused

    @contextmanager
    def stream(self) -> Iterator[None]:
        """Keeps a stream open. The manifest must have the operation for it."""
        with self.request("GET /proxy/scripted/events", None, self.busy) as response:
            if (line := response.readline()) != b"data: tick\n":
                raise SystemExit(f"a stream began with {line!r}")
            self.answered += 1
            yield


def encode(body: object) -> bytes | None:
    if body is None or isinstance(body, bytes):
        return body
    return json.dumps(body, separators=(",", ":")).encode()
