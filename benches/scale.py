"""Times each feature on set-ups of three sizes. See docs/performance.md."""

import http.client
import json
import secrets
import statistics
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from subprocess import DEVNULL, PIPE
from urllib.parse import urljoin
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener

from benches.proxy import Bench, Target
from benches.tables import milliseconds
from tests.interop.harness import Installation, resident_megabytes, run

FIRST, CALL = "/operations/op0", {"repo": "widgets"}

OPERATION = """
[operations.op{number}]
service = "http1"
request = "POST /small/{{repo}}"
headers = {{ X-Key = "{{{{KEY_{number}}}}}" }}
params.repo = {{ enum = ["widgets", "repo{number}"] }}
params.text = {{ type = "string", optional = true }}
params.items = {{ type = "array", items = {{ type = "integer" }}, optional = true }}
returns = ["id", "user.login"]
"""


def console(daemon: Installation) -> Iterator[tuple[str, float]]:
    command = [str(daemon.program), "console"]
    browser = build_opener(ProxyHandler({}), HTTPCookieProcessor())
    with subprocess.Popen(command, env=daemon.env, stdout=PIPE, stderr=DEVNULL) as process:
        try:
            assert process.stdout
            site = browser.open(process.stdout.readline().decode().strip()).url

            def load(page: str) -> None:
                browser.open(urljoin(site, page)).read()

            for page in ("approvals", "activity", "access", "secrets"):
                yield f"The console's {page} page, ms", milliseconds(partial(load, page))
        finally:
            process.terminate()


def measure(
    bench: Bench, size: int, stack: ExitStack, targets: list[tuple[Bench, Target]]
) -> Iterator[tuple[str, float]]:
    """`size` operations and secrets, and a tenth as many agents. It adds one call to `targets`."""
    daemon = bench.daemon
    daemon.use_machine_key(bench.folder / "machine.key")
    daemon.cli("agent add ci --deposit CI_=127.0.0.1")
    for number in range(size // 10):
        daemon.cli(f"agent add agent{number} --allow op{number}")
    values = bench.folder / "values.env"
    values.write_text("".join(f"KEY_{n}={secrets.token_hex(20)}\n" for n in range(size)))
    command = f"secret import {values} --domain 127.0.0.1"
    yield "`secret import`, ms", milliseconds(lambda: daemon.cli(command), 1)

    operations = "".join(OPERATION.format(number=number) for number in range(size))
    (daemon.home / "conf.d/operations.toml").write_text(operations)
    _, _, pid = bench.start(stack)
    for command in ("check", "reload", "secret list", "doctor"):
        yield f"`{command}`, ms", milliseconds(partial(daemon.cli, command))
    yield "`secret set`, ms", milliseconds(lambda: daemon.cli("secret set OTHER", "a value"))

    client = http.client.HTTPConnection("127.0.0.1", daemon.port)

    def ask(path: str, body: object = None, token: str = bench.token) -> None:
        method, text = ("GET", None) if body is None else ("POST", json.dumps(body))
        client.request(method, path, text, {"Authorization": f"Bearer {token}"})
        reply = client.getresponse()
        if reply.status != 200 or not reply.read():
            raise SystemExit(f"{path} answered {reply.status}")

    yield "First call after a change, ms", milliseconds(lambda: ask(FIRST, CALL), 1)
    yield "`GET /operations`, ms", milliseconds(lambda: ask("/operations"))
    items = {**CALL, "items": list(range(size * 10))}
    yield "A call with ten numbers per operation, ms", milliseconds(lambda: ask(FIRST, items))
    ci, secret = daemon.cli("agent rotate ci"), {"name": "CI_KEY", "value": "a value"}
    yield "`POST /secrets`, ms", milliseconds(lambda: ask("/secrets", secret, ci))
    call = [str(daemon.program), "call", "op0", "repo=widgets"]
    as_agent = {**daemon.env, "ENIGMAGENT_API_TOKEN": bench.token}
    yield "`call` over the socket, ms", milliseconds(lambda: run(call, env=as_agent))

    for _ in range(size * 2):
        ask(FIRST, CALL)
    yield "`audit verify`, ms", milliseconds(lambda: daemon.cli("audit verify"))
    yield from console(daemon)
    target = Target("enigmagent", [pid], daemon.url + FIRST, json.dumps(CALL))
    bench.measure(target, 32, 1)
    targets.append((bench, target))
    yield "Resident memory, MB", resident_megabytes(pid)


def main() -> None:
    columns, targets = [], list[tuple[Bench, Target]]()
    with ExitStack() as stack:
        for size in (10, 1_000, 10_000):
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            columns.append(dict(measure(Bench(folder, 0, 0), size, stack, targets)))
        rounds = [[bench.measure(target, 32, 2).cpu for bench, target in targets] for _ in range(5)]
    for column, each in zip(columns, zip(*rounds, strict=True), strict=True):
        column["CPU per call, µs"] = statistics.median(each)
    print("| Work | 10 | 1,000 | 10,000 | Last ratio |\n|---|--:|--:|--:|--:|")
    for work in columns[0]:
        few, some, many = (column[work] for column in columns)
        print(f"| {work} | {few:.1f} | {some:.1f} | {many:.1f} | {many / some:.1f} |")


if __name__ == "__main__":
    main()
