"""Compares `enigmagent run` with Squid, which intercepts TLS and adds a header.

See docs/performance.md.
"""

import os
import random
import shlex
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benches.proxy import KEY, Bench, cpu_seconds, read_options
from benches.tables import Figures, milliseconds, table
from tests.interop.harness import free_port, resident_megabytes, run, server

CALLS_PER_SECOND, CLIENTS, SIZE = 10_000, 32, 1 << 30

OPERATIONS = """
[operations.small]
service = "http1"
request = "GET /small"
passthrough = true

[operations.download]
service = "http1"
request = "GET /stream/data"
passthrough = true
"""

SQUID = """
http_port 127.0.0.1:{port} ssl-bump tls-cert={tls.cert} tls-key={tls.key} \
generate-host-certificates=off
ssl_bump bump all
tls_outgoing_options cafile={tls.ca} default-ca=off
acl api dst 127.0.0.1
http_access allow api
request_header_add Authorization "Bearer {key}"
cache deny all
access_log stdio:{folder}/access.log
cache_log {folder}/cache.log
pid_filename none
pinger_enable off
dns_nameservers 127.0.0.1
visible_hostname localhost
shutdown_lifetime 0 seconds
"""


@dataclass
class Route:
    """One way to the API."""

    # Runs a shell command, and gives its one line of output.
    shell: Callable[[str], str]
    options: list[str]
    # Every process between the client and the API.
    pids: list[int]
    host: str = "127.0.0.1"


def outside(line: str) -> str:
    return run(["sh", "-c", line]).strip()


def start_squid(bench: Bench, stack: ExitStack) -> Route:
    port, folder = free_port(), bench.folder / "squid"
    folder.mkdir()
    # As root, it goes on as another user.
    for path, mode in ((bench.folder, 0o755), (folder, 0o777), (bench.tls.key, 0o644)):
        path.chmod(mode)
    settings = folder / "squid.conf"
    settings.write_text(SQUID.format(port=port, tls=bench.tls, key=KEY, folder=folder))
    command = [*bench.under_test, "squid", "-N", "-n", f"bench{port}", "-f", str(settings)]
    pid = stack.enter_context(server(command, port, folder / "squid.log")).pid
    proxy = ["--proxy", f"127.0.0.1:{port}", "--noproxy", "", "--cacert", str(bench.tls.ca)]
    # It does not match an address against a certificate.
    return Route(outside, proxy, [pid], "localhost")


def under_run(bench: Bench, *program: str) -> list[str]:
    return [str(bench.daemon.program), "run", "--fresh", "--", *program]


def start_run(bench: Bench, daemon: int, work: Path, stack: ExitStack) -> Route:
    command, pipe = [*bench.under_test, *under_run(bench, "sh")], subprocess.PIPE
    env = bench.daemon.agent_env(bench.token)
    process = subprocess.Popen(command, env=env, cwd=work, stdin=pipe, stdout=pipe, text=True)
    stack.enter_context(process)

    def inside(line: str) -> str:
        assert process.stdin and process.stdout
        print(f'echo "$({line})"', file=process.stdin, flush=True)
        return process.stdout.readline().strip()

    # The API is on loopback, which a client would otherwise reach without CONNECT.
    return Route(inside, ["--noproxy", ""], [daemon, process.pid])


def curl(bench: Bench, route: Route, path: str, *options: str, then: str) -> tuple[str, Figures]:
    """Returns the output of `then`, and the seconds and the CPU seconds that it took."""
    url = f"https://{route.host}:{bench.ports['http1']}{path}"
    command = [*bench.load, "curl", "--no-progress-meter", *route.options, *options, url]
    before, started = cpu_seconds(route.pids), time.perf_counter()
    output = route.shell(f"{shlex.join(command)} | {then}")
    return output, (time.perf_counter() - started, cpu_seconds(route.pids) - before)


def small_calls(bench: Bench, route: Route, version: str) -> Figures:
    calls = CALLS_PER_SECOND * bench.seconds
    options = [version, "--parallel", "--parallel-max", str(CLIENTS)]
    count = "grep -o acme | wc -l"
    answers, (seconds, cpu) = curl(bench, route, f"/small#[1-{calls}]", *options, then=count)
    if answers != str(calls):
        raise SystemExit(f"{answers} of {calls} calls reached the API")
    memory = sum(map(resident_megabytes, route.pids))
    return calls / cpu, cpu / calls * 1e6, calls / seconds, memory


def download(bench: Bench, route: Route, version: str) -> Figures:
    options = [version, "--output", os.devnull, "--write-out", "%{size_download}"]
    size, (seconds, cpu) = curl(bench, route, "/stream/data", *options, then="cat")
    if size != str(SIZE):
        raise SystemExit(f"the download had {size} bytes")
    return SIZE / 1e6 / seconds, cpu * 1e3


def main() -> None:
    options = read_options(__doc__)
    if not shutil.which("squid") or not shutil.which("bwrap"):
        raise SystemExit("on Debian, this needs: apt-get install squid-openssl bubblewrap")
    with ExitStack() as stack:
        folder, work = (Path(stack.enter_context(tempfile.TemporaryDirectory())) for _ in "ab")
        bench = Bench(folder, options.seconds, options.rounds)
        _, _, daemon = bench.start(stack)
        manifest = bench.daemon.home / "enigmagent.toml"
        manifest.write_text(manifest.read_text() + OPERATIONS)
        bench.daemon.cli("reload")
        squid, ours = start_squid(bench, stack), start_run(bench, daemon, work, stack)
        ways = {
            "Squid": (squid, "--http1.1"),
            "`run`, HTTP/1.1": (ours, "--http1.1"),
            "`run`, HTTP/2": (ours, "--http2"),
        }
        columns = ["Small calls", "Calls per CPU-second", "CPU µs/call", "Calls/s", "RSS MB"]
        rows = {name: partial(small_calls, bench, *way) for name, way in ways.items()}
        table(bench.rounds, columns, rows)

        (folder / "stream").mkdir()
        with (folder / "stream/data").open("wb") as file:
            file.writelines([random.Random(0).randbytes(1 << 20)] * (SIZE >> 20))
        own = ["--noproxy", "*", "--cacert", str(bench.tls.ca), "--oauth2-bearer", KEY]
        ways = {"direct": (Route(outside, own, []), "--http1.1"), **ways}
        rows = {name: partial(download, bench, *way) for name, way in ways.items()}
        table(bench.rounds, ["1 GiB", "MB/s", "CPU ms"], rows)

        env = bench.daemon.agent_env(bench.token)
        start = partial(subprocess.run, under_run(bench, "true"), env=env, cwd=work, check=True)
        print(f"\n`run -- true`: {milliseconds(start, 41):.0f} ms")


if __name__ == "__main__":
    main()
