"""Compares enigmagent with nginx and HAProxy, which add a header. See docs/performance.md."""

import argparse
import json
import os
import shutil
import statistics
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from benches.tables import spread
from tests.interop.harness import (
    Certificates,
    Installation,
    binary,
    free_port,
    resident_megabytes,
    run,
    server,
)

KEY = "bench_6c1f0e8d2b7a49355a1e90cc7d34f2b8"
SMALL = json.dumps({"id": 7, "state": "open", "title": "An issue", "user": {"login": "acme"}})
ISSUE = {**json.loads(SMALL), "body": 'Steps:\n1. Open "/a%20b" & wait.\n' * 20}
LARGE = json.dumps([{**ISSUE, "id": number} for number in range(300)])

NGINX = """
daemon off; master_process off; pid {folder}/{name}.pid; error_log stderr;
worker_rlimit_nofile 8192; events {{ worker_connections 4096; }}
http {{
    client_body_temp_path {folder}/tmp; proxy_temp_path {folder}/tmp;
    fastcgi_temp_path {folder}/tmp;
    uwsgi_temp_path {folder}/tmp; scgi_temp_path {folder}/tmp;
    keepalive_requests 1000000000;
    {body}
}}
"""

UPSTREAM = """
access_log off; default_type application/json;
server {{
    listen 127.0.0.1:{http1} ssl; listen 127.0.0.1:{http2} ssl http2;
    ssl_certificate {tls.cert}; ssl_certificate_key {tls.key}; ssl_protocols TLSv1.3;
    if ($http_authorization != "Bearer {key}") {{ return 401; }}
    location /small {{ return 200 '{small}'; }}
    location /large {{ alias {folder}/large.json; error_page 405 =200 /large; }}
    location /stream {{ root {folder}; }}
}}
"""

PEER = """
access_log {folder}/access.log;
upstream api {{ server 127.0.0.1:{api}; keepalive 64; keepalive_requests 1000000000; }}
server {{
    listen 127.0.0.1:{port};
    if ($http_authorization != "Bearer {token}") {{ return 401; }}
    proxy_http_version 1.1; proxy_set_header Connection "";
    proxy_set_header Authorization "Bearer {key}";
    proxy_ssl_verify on; proxy_ssl_trusted_certificate {tls.ca}; proxy_ssl_name localhost;
    proxy_ssl_protocols TLSv1.3; proxy_buffers 16 32k;
    location /small {{ proxy_pass https://api; }}
    location /large {{ proxy_pass https://api; proxy_method GET; }}
    location /stream {{ proxy_pass https://api; proxy_buffering off; proxy_buffer_size 128k; }}
}}
"""

HAPROXY = """
global
    nbthread 1
    log stdout format raw local0
listen api
    bind 127.0.0.1:{port}
    mode http
    log global
    option httplog
    timeout connect 5s
    timeout client 60s
    timeout server 60s
    http-reuse always
    http-request deny unless {{ req.hdr(authorization) -m str "Bearer {token}" }}
    http-request set-header Authorization "Bearer {key}"
    server api 127.0.0.1:{api} ssl verify required ca-file {tls.ca} alpn {protocol}
"""

SERVICE = """
[services.{name}]
url = "https://127.0.0.1:{port}"
allow_networks = ["127.0.0.1/32"]
ca_file = "{tls.ca}"
headers = {{ Authorization = "Bearer {{{{KEY}}}}" }}

[operations.{name}_small]
service = "{name}"
request = "GET /small"
returns = "body"

[operations.{name}_large]
service = "{name}"
request = "GET /large"
returns = "body"

[operations.{name}_typed]
service = "{name}"
request = "POST /small/{{repo}}"
params.repo = {{ enum = ["widgets", "docs"] }}
params.title = {{ type = "string", maxLength = 200 }}
returns = ["id", "user.login"]

[[rules]]
operations = ["{name}_typed"]
when = "params.repo == 'docs' && size(params.title) > 100"
verdict = "deny"

[[limits]]
operations = ["{name}_typed"]
max = 100_000_000
per = "1m"
"""

# wrk counts only HTTP statuses, and enigmagent answers 200 even when the API refuses, so each
# target is first asked once for a reply with the API's data in it.
SCRIPT = """
wrk.method, wrk.body = {method}, {body}
{headers}
done = function(summary, latency)
    local errors = summary.errors
    io.write(string.format('\\n[%d, %d, %d, %d, %d]', summary.requests, summary.duration,
        latency:percentile(50), latency:percentile(99),
        errors.status + errors.connect + errors.read + errors.write + errors.timeout))
end
"""


COLUMNS = """\
| Work | Proxy | CPU µs/call | vs nginx | Calls/s | p50 µs | p99 µs | RSS MB |
|---|---|--:|--:|--:|--:|--:|--:|"""


@dataclass
class Target:
    name: str
    # Every process that a call passes through.
    pids: list[int]
    url: str
    body: str | None
    headers: dict[str, str] = field(default_factory=dict)


@dataclass
class Result:
    cpu: float
    rate: float
    p50: float
    p99: float
    memory: float


class Bench:
    def __init__(self, folder: Path, seconds: int, rounds: int) -> None:
        self.folder, self.seconds, self.rounds = folder, seconds, rounds
        cores = sorted(os.sched_getaffinity(0))
        if len(cores) < 2:
            raise SystemExit("the benchmark needs two cores")
        taskset = shutil.which("taskset") or "taskset"
        self.under_test, self.load, self.api = (
            [taskset, "-c", str(core)] for core in (cores[0], cores[1], cores[-1])
        )
        self.tls = Certificates(folder)
        self.ports = {"http1": free_port(), "http2": free_port()}
        self.daemon = Installation(binary("release"), folder / "home")
        self.daemon.cli("secret set KEY --domain 127.0.0.1", KEY)
        self.token = self.daemon.cli("agent add bench --allow *")

    @contextmanager
    def nginx(self, name: str, body: str, port: int, pin: list[str]) -> Iterator[int]:
        settings = self.folder / f"{name}.conf"
        settings.write_text(NGINX.format(folder=self.folder, name=name, body=body))
        command = [*pin, "nginx", "-e", "stderr", "-c", str(settings)]
        with server(command, port, self.folder / f"{name}.log") as process:
            yield process.pid

    def peer(self, name: str, api: int, stack: ExitStack) -> tuple[str, int]:
        """Starts nginx as a proxy for the API on that port. Returns its URL and pid."""
        port = free_port()
        shared = {"folder": self.folder, "tls": self.tls, "key": KEY, "token": self.token}
        body = PEER.format(port=port, api=api, **shared)
        pid = stack.enter_context(self.nginx(name, body, port, self.under_test))
        return f"http://127.0.0.1:{port}", pid

    def haproxy(self, version: str, stack: ExitStack) -> Target:
        """Starts HAProxy as a proxy that speaks this version, "1.1" or "2", to the API."""
        port, settings = free_port(), self.folder / f"haproxy-{version}.cfg"
        api, protocol = ("http2", "h2") if version == "2" else ("http1", "http/1.1")
        shared = {"tls": self.tls, "key": KEY, "token": self.token, "protocol": protocol}
        settings.write_text(HAPROXY.format(port=port, api=self.ports[api], **shared))
        command = [*self.under_test, "haproxy", "-db", "-f", str(settings)]
        pid = stack.enter_context(server(command, port, settings.with_suffix(".log"))).pid
        return Target(f"HAProxy, HTTP/{version}", [pid], f"http://127.0.0.1:{port}/small", None)

    def start(self, stack: ExitStack) -> tuple[str, int, int]:
        """Starts every server. Returns nginx's URL, its pid and enigmagent's."""
        ports = self.ports
        (self.folder / "large.json").write_text(LARGE)
        upstream = UPSTREAM.format(small=SMALL, folder=self.folder, tls=self.tls, key=KEY, **ports)
        stack.enter_context(self.nginx("api", upstream, ports["http1"], self.api))
        peer, nginx = self.peer("peer", ports["http1"], stack)
        services = (SERVICE.format(name=name, port=at, tls=self.tls) for name, at in ports.items())
        self.daemon.manifest("".join(services))
        daemon = stack.enter_context(self.daemon.serve(self.under_test))
        return peer, nginx, daemon.pid

    def headers(self, target: Target) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.token}", **target.headers}

    def curl(self, target: Target, *options: str) -> str:
        data = [] if target.body is None else ["-d", target.body]
        headers = [f"-H{name}: {value}" for name, value in self.headers(target).items()]
        curl = ["curl", "-sS", "--noproxy", "*", *headers, *data, *options, target.url]
        return run([*self.load, *curl])

    def measure(self, target: Target, connections: int, seconds: int) -> Result:
        script = self.folder / "load.lua"
        method, body = ("GET", "nil") if target.body is None else ("POST", json.dumps(target.body))
        pairs = self.headers(target).items()
        headers = "\n".join(f'wrk.headers["{name}"] = "{value}"' for name, value in pairs)
        script.write_text(SCRIPT.format(method=json.dumps(method), body=body, headers=headers))
        before = cpu_seconds(target.pids)
        wrk = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "-s", str(script), target.url]
        calls, elapsed, p50, p99, errors = json.loads(run([*self.load, *wrk]).splitlines()[-1])
        if errors:
            raise SystemExit(f"{target.name}: {errors} of {calls} calls failed")
        cpu = (cpu_seconds(target.pids) - before) / calls * 1e6
        memory = sum(map(resident_megabytes, target.pids))
        return Result(cpu, calls / elapsed * 1e6, p50, p99, memory)

    def check(self, target: Target) -> None:
        reply = self.curl(target)
        if '"acme"' not in reply:
            raise SystemExit(f"{target.name} does not reach the API: {reply[:200]}")

    def compare(self, work: str, connections: int, targets: list[Target]) -> None:
        """Prints a row for each target. The first is the peer."""
        for target in targets:
            self.check(target)
            self.measure(target, connections, 1)
        rounds = [
            [self.measure(target, connections, self.seconds) for target in targets]
            for _ in range(self.rounds)
        ]
        for position, target in enumerate(targets):
            fields = zip(*(vars(results[position]).values() for results in rounds), strict=True)
            median = Result(*map(statistics.median, fields))
            ratio = spread(results[position].cpu / results[0].cpu for results in rounds)
            print(
                f"| {work} | {target.name} | {median.cpu:.1f} | {ratio} | {median.rate:,.0f} "
                f"| {median.p50:.0f} | {median.p99:.0f} | {median.memory:.0f} |",
                flush=True,
            )


def cpu_seconds(pids: list[int]) -> float:
    """User and system time of all of these processes' threads, by each one's CPU clock."""
    return sum(time.clock_gettime((~pid << 3) | 2) for pid in pids)


def read_options(description: str | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--seconds", type=int, default=3, help="the length of one measurement")
    parser.add_argument("--rounds", type=int, default=3, help="measurements for each median")
    return parser.parse_args()


def main() -> None:
    options = read_options(__doc__)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        bench = Bench(folder, options.seconds, options.rounds)
        peer, nginx, daemon = bench.start(stack)
        ours = f"http://127.0.0.1:{bench.daemon.port}/operations"
        typed = json.dumps({"repo": "widgets", "title": "Something is wrong"})

        haproxies = [bench.haproxy(version, stack) for version in ("1.1", "2")]

        print(COLUMNS)
        for work, connections, kind, path, body in [
            ("Small call", 32, "small", "small", None),
            ("Small call, one client", 1, "small", "small", None),
            ("Typed POST, rule, limit, fields", 32, "typed", "small", typed),
            (f"{len(LARGE) // 1000} kB of JSON", 32, "large", "large", None),
        ]:
            targets = [
                Target("nginx", [nginx], f"{peer}/{path}", body),
                Target("enigmagent, HTTP/1.1", [daemon], f"{ours}/http1_{kind}", body or ""),
                Target("enigmagent, HTTP/2", [daemon], f"{ours}/http2_{kind}", body or ""),
            ]
            bench.compare(work, connections, targets + (haproxies if kind == "small" else []))
        print(f"\naudit verify: {bench.daemon.cli('audit verify')}")


if __name__ == "__main__":
    main()
