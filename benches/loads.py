"""What a busy agent may legally do to a daemon. Each load's docstring is its row's title."""

import base64
import json
import random
import secrets
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

from benches.testbed import Daemon
from tests.interop.harness import Command, run

Work = Callable[[Daemon], None]


@dataclass
class Load:
    work: Work
    manifest: str
    # Runs before the daemon starts, and gives what to put before its command.
    prepare: Callable[[Daemon], Command]


LOADS: dict[str, Load] = {}


def load(
    manifest: str = "", prepare: Callable[[Daemon], Command] = lambda _: ()
) -> Callable[[Work], Work]:
    def register(work: Work) -> Work:
        LOADS[work.__name__.replace("_", "-")] = Load(work, manifest, prepare)
        return work

    return register


def operation(name: str, request: str, *lines: str, service: str = "bulk") -> str:
    head = f'\n[operations.{name}]\nservice = "{service}"\nrequest = "{request}"\n'
    return head + "".join(f"{line}\n" for line in lines)


def mail(condition: str) -> str:
    addresses = 'params.to = { type = "array", items = { type = "string" } }'
    rule = f"""when = '''!params.to.all(a, {condition})'''\nverdict = "deny"\n"""
    return operation("mail", "POST /sink", addresses) + f'[[rules]]\noperations = ["mail"]\n{rule}'


def mcp(method: str, **params: object) -> object:
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


def filled(text: str, size: int) -> str:
    return text * (size // len(text))


OK, FROM_API = '"ok":true', '"acme"'
PROSE = "Order 4417 of 2024-01-02 came 12 days late, so please refund 30% of it. "
MATCHES = mail(r"a.matches(r'^[\w.]+@example[.]com$')")
NOTE = operation("note", "POST /sink", 'params.text = { type = "string" }')
EVENTS = operation("events", "GET /events", "passthrough = true", service="scripted")
RECORDS = operation("records", "GET /files/records", 'returns = ["user.login", "items.open"]')
DEPOSITED = operation("deploy", "GET /deploy", 'headers = { X-Key = "{{CI_0}}" }')
CHAT = operation("chat", "POST /sink", "passthrough = true", 'params.model = { enum = ["m"] }')
LONG_NAME = "read_" + "x" * 58
MANY = "".join(
    operation(
        f"list_the_things_of_an_organisation_{number:05}",
        f"GET /things/{number}",
        'description = "List the things of an organisation, newest first"',
        f'params.page = {{ type = "integer", maximum = {number + 1}, optional = true }}',
        'params.text = { type = "string", optional = true }',
    )
    for number in range(10_000)
)
LAST_OF_MANY = "organisation_09999"
SUFFIXES = {"allow": [f"*_{number:05}" for number in range(10_000 - 128, 10_000)]}

# It takes the place of the C library's lookup, so no packet is sent.
SLOW_RESOLVER = r"""
#include <netdb.h>
#include <stdio.h>
#include <unistd.h>
__attribute__((constructor)) static void announce(void) { fputs("resolver: loaded\n", stderr); }
int getaddrinfo(const char *name, const char *service, const struct addrinfo *hints,
                struct addrinfo **found) {
    fputs("resolver: asked\n", stderr);
    sleep(5);
    return EAI_AGAIN;
}
"""
UNRESOLVED = '[services.far]\nurl = "https://far.invalid"\n' + operation(
    "far", "GET /", service="far"
)


def with_slow_resolver(daemon: Daemon) -> Command:
    library = daemon.folder / "resolver.so"
    run(["cc", "-shared", "-fPIC", "-o", library, "-x", "c", "-"], SLOW_RESOLVER)
    return ["env", f"LD_PRELOAD={library}"]


def add_depositor(daemon: Daemon) -> str:
    return daemon.cli("agent add ci --deposit CI_=127.0.0.1")


def deposit(name: str, size: int, scope: str) -> object:
    return {"name": name, "value": secrets.token_hex(size // 2), "scope": scope}


@load()
def none(daemon: Daemon) -> None:
    """No load"""
    time.sleep(daemon.seconds)


@load(operation("small", "GET /small"))
def small_calls(daemon: Daemon) -> None:
    """Small calls on 500 connections"""
    daemon.flood(500, "POST /operations/small", None, OK)


@load(MATCHES)
def matches(daemon: Daemon) -> None:
    """48 calls of 32 kB under a `matches` rule"""
    daemon.flood(48, "POST /operations/mail", {"to": ["a@example.com"] * 2000}, OK)


@load(MATCHES + operation("modest_slow", "POST /slow", 'timeout = "1s"', service="scripted"))
def dry_runs(daemon: Daemon) -> None:
    """20 such dry runs, beside a POST with half its timeout to spare"""
    body = {"to": ["a@example.com"] * 2500}
    with ThreadPoolExecutor() as pool:
        post = pool.submit(daemon.call, "POST /operations/modest_slow", None, OK, daemon.modest)
        daemon.flood(20, "POST /operations/mail?dry_run=true", body, '"allow"')
        post.result()


@load(mail("a.endsWith('@example.com')"))
def long_lists(daemon: Daemon) -> None:
    """16 calls of 0.9 MB under an `endsWith` rule"""
    daemon.flood(16, "POST /operations/mail", {"to": ["a@example.com"] * 55_000}, OK)


@load(MATCHES)
def many_agents(daemon: Daemon) -> None:
    """Six agents, each with 8 calls of 32 kB under a `matches` rule"""
    tokens = [daemon.cli(f"agent add busy{number} --allow mail") for number in range(6)]
    flood = partial(daemon.flood, 8, "POST /operations/mail", {"to": ["a@example.com"] * 2000}, OK)
    with ThreadPoolExecutor(len(tokens)) as pool:
        list(pool.map(flood, tokens))


@load(MANY)
def openapi(daemon: Daemon) -> None:
    """16 `/openapi.json`, with 10,000 operations"""
    daemon.flood(16, "GET /openapi.json", None, LAST_OF_MANY)


@load(MANY)
def listings(daemon: Daemon) -> None:
    """8 `/operations` and 8 `tools/list`, with 10,000 operations"""
    with ThreadPoolExecutor() as pool:
        tools = pool.submit(daemon.flood, 8, "POST /mcp", mcp("tools/list"), '"inputSchema"')
        daemon.flood(8, "GET /operations", None, LAST_OF_MANY)
        tools.result()


@load(MANY)
def globs(daemon: Daemon) -> None:
    """8 new child tokens of 128 globs, and a child's listing of 10,000 operations"""
    child = json.loads(daemon.call("POST /tokens", SUFFIXES, '"token"'))["token"]
    with ThreadPoolExecutor() as pool:
        listing = pool.submit(daemon.flood, 1, "GET /operations", None, LAST_OF_MANY, child)
        daemon.flood(8, "POST /tokens", SUFFIXES, None)
        listing.result()


@load(UNRESOLVED, with_slow_resolver)
def slow_dns(daemon: Daemon) -> None:
    """130 calls to a service whose DNS takes 5 s"""
    log = daemon.installation.home / "daemon.log"
    if "resolver: loaded" not in log.read_text():
        raise SystemExit("the program ignores LD_PRELOAD, so it would ask a real name server")
    daemon.flood(130, "POST /operations/far", None, None)
    if "resolver: asked" not in log.read_text():
        daemon.faults.append("no name was looked up")


@load(operation(LONG_NAME, "GET /small"))
def child_tokens(daemon: Daemon) -> None:
    """Child tokens of 128 globs and then `agent rotate`, twice"""
    places = [(first, second) for first in range(5, 13) for second in range(20, 36)]
    allow = ["".join("?" if n in at else c for n, c in enumerate(LONG_NAME)) for at in places]
    for _ in range(2):
        daemon.flood(8, "POST /tokens", {"allow": allow, "ttl": 4_000_000_000}, '"token"')
        daemon.busy = daemon.cli("agent rotate busy")


@load(MANY + EVENTS)
def reloads(daemon: Daemon) -> None:
    """A stream opened before each of 20 reloads of 10,000 operations"""
    with ExitStack() as streams:
        for _ in range(20):
            streams.enter_context(daemon.stream())
            daemon.cli("reload")


@load(NOTE + '[[rules]]\noperations = ["note"]\nverdict = "ask"\n')
def held_calls(daemon: Daemon) -> None:
    """200 held calls of 1 MB, from ten agents"""
    body = json.dumps({"text": filled(PROSE, 1_000_000)}).encode()
    for number in range(10):
        token = daemon.cli(f"agent add asker{number} --allow note")
        for _ in range(20):
            daemon.call("POST /operations/note", body, '"approval"', token)


@load(DEPOSITED)
def deposits(daemon: Daemon) -> None:
    """200 deposits at once, beside 30 of 64 KiB"""
    token = add_depositor(daemon)
    for number in range(1, 31):
        daemon.call("POST /secrets", deposit(f"CI_{number}", 64 << 10, "memory"), "CI_", token)
    daemon.flood(200, "POST /secrets", deposit("CI_0", 40, "vault"), "CI_0", token)


@load()
def scans(daemon: Daemon) -> None:
    """100 `/scan` of 1 MB of prose and addresses"""
    text = filled(PROSE, 500_000) + filled("a@b.co ", 500_000)
    daemon.flood(100, "POST /scan", {"text": text}, '"findings"')


@load(CHAT + 'refuse = ["all"]\n')
def refuse(daemon: Daemon) -> None:
    """63 MiB of prose, digits and base64 under `refuse`"""
    third = 21 << 20
    # It repeats, since so many random characters would hold a valid IBAN by chance.
    image = filled(base64.b64encode(random.Random(0).randbytes(3000)).decode(), third)
    parts = [filled(PROSE, third), filled("1 2 3 4 5 6 7 8 9 0 1 1 ", third), image]
    daemon.call("POST /proxy/bulk/sink", {"model": "m", "input": parts}, FROM_API)


@load(CHAT)
def checked_bodies(daemon: Daemon) -> None:
    """Two checked bodies of 62 MiB of numbers"""
    body = b'{"model":"m","input":[%b1]}' % (b"1," * (31 << 20))
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda _: daemon.call("POST /proxy/bulk/sink", body, FROM_API), range(2)))


@load(operation("download", "GET /files/download", "passthrough = true"))
def downloads(daemon: Daemon) -> None:
    """64 downloads of 10 MB"""
    daemon.flood(64, "GET /proxy/bulk/files/download", None, FROM_API)


@load(operation("upload", "PUT /sink", "passthrough = true", 'encoding = "raw"'))
def uploads(daemon: Daemon) -> None:
    """64 uploads of 4 MB"""
    daemon.flood(64, "PUT /proxy/bulk/sink", filled(PROSE, 4_000_000).encode(), FROM_API)


@load(NOTE)
def mcp_bodies(daemon: Daemon) -> None:
    """64 MCP calls of 1 MB"""
    call = mcp("tools/call", name="note", arguments={"text": filled(PROSE, 1_000_000)})
    daemon.flood(64, "POST /mcp", call, OK)


@load(RECORDS)
def field_lists(daemon: Daemon) -> None:
    """64 answers of 650 kB with a field list"""
    daemon.flood(64, "POST /operations/records", None, FROM_API)


@load(operation("result", "GET /files/result", 'returns = "body"'))
def stored_results(daemon: Daemon) -> None:
    """16 idempotent calls with results of 1 MB"""
    daemon.flood(16, "POST /operations/result", None, FROM_API, is_idempotent=True)
