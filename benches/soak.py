"""Mixed traffic to an API that misbehaves, with reloads, rotations and kills.

See docs/robustness.md.
"""

import argparse
import gzip
import http.client
import itertools
import json
import random
import secrets
import socket
import ssl
import statistics
import struct
import subprocess
import sys
import tempfile
import threading
import time
from base64 import b64encode
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import NamedTuple
from urllib.parse import parse_qsl, urlencode, urlsplit

from tests.interop import mock
from tests.interop.harness import Certificates, Installation, binary, resident_megabytes, run

CLIENTS, KILLS, CHORE_SECONDS = 8, 10, 3
# A call's number is in two parts, whose values repeat. The daemon must remember each value that a
# tainted agent writes for 30 days, so ever new ones would hide a leak behind that growth.
STEPS_IN_A_LAP = 1000
# Each with how much it may grow.
MEASURES = [
    (f"{whose} {what}", slack)
    for whose in ("daemon's", "proxy's")
    for what, slack in [("resident MB", 3), ("descriptors", 4), ("threads", 2)]
]
# Every key begins so, which makes any of them easy to find.
MARK = "soak_key_"
WELL = ["small"] * 12 + ["large", "gzip", "chunks"]
BADLY = ["stall", "reset", "garbage", "cut"]


class Protocol(NamedTuple):
    service: str
    settings: str
    content_type: str
    body: str


# By the end of their paths, which also have the call's arguments.
PROTOCOLS = {
    "graphql": Protocol(
        "api", 'protocol = "graphql"', "application/json", '{"query": "{ repository { id } }"}'
    ),
    "chat/completions": Protocol(
        "model", "", "application/json", '{"model": "m", "max_tokens": 9}'
    ),
    "git-receive-pack": Protocol(
        "api",
        'protocol = "git-push"\nencoding = "raw"',
        "application/x-git-receive-pack-request",
        f"0065{'0' * 40} {'1' * 40} refs/heads/abc\x000000PACK",
    ),
}
RELAYED = ["passthrough", "run", *PROTOCOLS]
DOORS = ["rest", "idempotent", "mcp", "child", *RELAYED] * 2 + ["bad token", "hang up"]

OPERATIONS = """
[operations.typed{haste}]
service = "api"
description = "Edition {edition}"
request = "POST /typed"
params.lap = {{ type = "integer", in = "query" }}
params.step = {{ type = "integer", in = "query" }}
params.ending = {{ type = "string", in = "query" }}
returns = ["seen"]
untrusted = true
vouches = ["seen"]
timeout = "{timeout}"

[operations.relayed{haste}]
service = "api"
request = "GET /relayed{haste}"
params.lap = {{ type = "integer" }}
params.step = {{ type = "integer" }}
params.ending = {{ type = "string" }}
passthrough = true
timeout = "{timeout}"
"""
PROTOCOL = """
[operations.{name}{haste}]
service = "{service}"
request = "POST /{name}{haste}/{{lap}}/{{step}}/{{ending}}/{end}"
params.lap = {{ type = "integer" }}
params.step = {{ type = "integer" }}
params.ending = {{ type = "string" }}
passthrough = true
timeout = "{timeout}"
{more}
"""
# The agents are tainted, and their writes are held only where a rule here says so.
POLICY = """
[taint]
verdict = "allow"

[audit]
allowance = "1GiB"

[[rules]]
operations = ["typed*"]
when = "params.ending == 'held'"
verdict = "ask"

[[limits]]
operations = ["chat*"]
sum = "usage.tokens"
max = 1000000000
per = "10s"

[[rules]]
operations = ["typed*"]
when = "params.step < 0"
verdict = "deny"

[[limits]]
operations = ["*"]
max = 1000000
per = "10s"
"""


class Soak:
    def __init__(self, installation: Installation, api: mock.Api, tls: Certificates) -> None:
        self.installation, self.api, self.tls = installation, api, tls
        self.numbers, self.editions = itertools.count(), itertools.count()
        self.arrived: list[tuple[int, int]] = []
        self.outcomes: Counter[str] = Counter()
        self.chores: Counter[str] = Counter()
        self.faults: list[str] = []
        self.is_up = True
        api.answer = self.misbehave
        self.edit_manifest()
        self.rotate_secret()
        self.tokens = [installation.cli(f"agent add bot{n} --allow *") for n in range(2)]
        self.rotations = 0
        self.proxy: tuple[int, dict[str, str], ssl.SSLContext] | None = None

    def misbehave(self, request: mock.Request) -> None:
        self.api.received.clear()
        url = urlsplit(request.path)
        in_path = zip(["lap", "step", "ending"], url.path.split("/")[2:], strict=False)
        arguments = dict(parse_qsl(url.query) or in_path)
        self.arrived.append((int(arguments["lap"]), int(arguments["step"])))
        ending = arguments["ending"]
        labelled = {"Content-Type": "application/json"}
        filler = "x" * (400_000 if ending in ("large", "gzip") else 100)
        body = json.dumps({"seen": request.headers["Authorization"], "rest": filler}).encode()
        request.close_connection = ending in BADLY
        if ending == "gzip":
            request.reply(200, {**labelled, "Content-Encoding": "gzip"}, gzip.compress(body))
        elif ending == "chunks":
            request.stream(labelled, (body[at : at + 9] for at in range(0, len(body), 9)))
        elif ending == "stall":
            request.rfile.read(1)
        elif ending == "reset":
            abort = struct.pack("ii", 1, 0)
            request.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, abort)
            request.connection.close()
        elif ending == "garbage":
            request.wfile.write(b"\0" + random.randbytes(500) + body)
        elif ending == "cut":
            request.begin(200, {**labelled, "Content-Length": str(len(body))})
            request.wfile.write(body[:-20])
        else:
            request.reply(200, labelled, body)

    def edit_manifest(self) -> None:
        # Only the calls that will stall have a short timeout, so a busy machine fails no others.
        text = mock.service("api", self.api.url, self.tls)
        text += mock.service("model", self.api.url, self.tls) + 'meter = "openai"\n' + POLICY
        for haste, timeout in [("", "30s"), ("_hasty", "2s")]:
            text += OPERATIONS.format(edition=next(self.editions), haste=haste, timeout=timeout)
            for end, (service, more, _, _) in PROTOCOLS.items():
                names = {"name": end[:4].strip("-"), "service": service, "end": end, "more": more}
                text += PROTOCOL.format(haste=haste, timeout=timeout, **names)
        self.installation.manifest(text)

    def reload(self) -> None:
        self.edit_manifest()
        self.installation.cli("reload")

    def rotate_secret(self) -> None:
        self.installation.cli("secret set KEY --domain 127.0.0.1", MARK + secrets.token_hex(16))

    def rotate_token(self) -> None:
        # Odd while the old token may or may not work.
        self.rotations += 1
        self.tokens[1] = self.installation.cli("agent rotate bot1")
        self.rotations += 1

    def next_arguments(self, ending: str) -> dict[str, object]:
        lap, step = divmod(next(self.numbers), STEPS_IN_A_LAP)
        return {"lap": lap, "step": step, "ending": ending}

    def decide_a_call(self) -> None:
        arguments = self.next_arguments("held")
        held = self.installation.curl(self.tokens[0], "typed", arguments)[1]["approval"]
        self.installation.cli(f"approvals {random.choice(['approve', 'deny'])} {held}")

    def run_a_sandbox(self) -> None:
        command = [str(self.installation.program), *"run --no-folder --fresh -- true".split()]
        state = {"HOME": str(self.installation.home.with_name("user"))}
        run(command, env=self.installation.agent_env(self.tokens[0]) | state)

    @contextmanager
    def proxied(self) -> Iterator[int]:
        """Keeps one `run` going, whose proxy the clients use. Gives its pid."""
        script = 'echo "$HTTPS_PROXY" "$SSL_CERT_FILE"; exec cat'
        command = [str(self.installation.program), "run", "--no-sandbox", "--", "sh", "-c", script]
        env = self.installation.agent_env(self.tokens[0])
        with subprocess.Popen(command, env=env, stdin=PIPE, stdout=PIPE, stderr=DEVNULL) as process:
            assert process.stdout
            address, authority = process.stdout.readline().decode().split()
            url = urlsplit(address)
            login = b64encode(f"{url.username}:{url.password}".encode()).decode()
            trust = ssl.create_default_context(cafile=authority)
            self.proxy = (url.port or 0, {"Proxy-Authorization": f"Basic {login}"}, trust)
            yield process.pid
            self.proxy = None

    def link(self, door: str) -> http.client.HTTPConnection:
        if door != "run" or not self.proxy:
            return http.client.HTTPConnection("127.0.0.1", self.installation.port, timeout=60)
        port, headers, trust = self.proxy
        link = http.client.HTTPSConnection("127.0.0.1", port, timeout=60, context=trust)
        link.set_tunnel("127.0.0.1", self.api.server_port, headers)
        return link

    def call(self, link: http.client.HTTPConnection, door: str, ending: str, token: str) -> str:
        """Returns `whole` for a scrubbed answer, `refused` for an error, or what else happened."""
        arguments = self.next_arguments(ending)
        number = "{lap}/{step}".format_map(arguments)
        headers = {"Authorization": f"Bearer {token[::-1] if door == 'bad token' else token}"}
        haste = "_hasty" if ending == "stall" else ""
        if door == "idempotent":
            headers["Idempotency-Key"] = number
        if door == "child":
            link.request("POST", "/tokens", json.dumps({"allow": ["*"], "ttl": 40}), headers)
            child = json.load(link.getresponse()).get("token")
            headers["Authorization"] = f"Bearer {child}"
        if door in ("passthrough", "run"):
            is_proxied = isinstance(link, http.client.HTTPSConnection)
            target = f"{'' if is_proxied else '/proxy/api'}/relayed{haste}?{urlencode(arguments)}"
            link.request("GET", target, None, {} if is_proxied else headers)
        elif door in PROTOCOLS:
            service, _, headers["Content-Type"], body = PROTOCOLS[door]
            start = f"/proxy/{service}/{door[:4].strip('-')}{haste}"
            link.request("POST", f"{start}/{number}/{ending}/{door}", body, headers)
        elif door == "mcp":
            headers["Content-Type"] = "application/json"
            headers["Accept"] = "application/json, text/event-stream"
            tool = {"name": f"typed{haste}", "arguments": arguments}
            message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": tool}
            link.request("POST", "/mcp", json.dumps(message), headers)
        else:
            link.request("POST", f"/operations/typed{haste}", json.dumps(arguments), headers)
        if door == "hang up":
            link.close()
            return "left"
        response = link.getresponse()
        text = response.read().decode()
        if MARK in text:
            self.faults.append(f"a key came back by {door}, with the ending {ending}")
        if "Bearer ****" in text:
            return "whole"
        if "operation_timeout" in text:
            return "late"
        return "unauthorized" if response.status == 401 else "refused" if "error" in text else text

    def client(self, seed: int, pause: float, stop: threading.Event) -> None:
        chance = random.Random(seed)
        direct, proxied = self.link("rest"), self.link("run")
        while not stop.wait(chance.expovariate(1 / pause)):
            door = chance.choice(DOORS)
            link = proxied if door == "run" else direct
            ending = chance.choice(BADLY if chance.random() < 0.08 else WELL)
            rotations = self.rotations
            try:
                outcome = self.call(link, door, ending, self.tokens[seed % 2])
            except (OSError, http.client.HTTPException):
                link.close()
                outcome = "broken"
            right = {"bad token": {"unauthorized"}, "hang up": {"left"}}.get(door) or (
                {"late"} if ending == "stall" else {"refused"} if ending in BADLY else {"whole"}
            )
            if door in RELAYED and ending == "cut":
                right.add("broken")
            if seed % 2 and (rotations % 2 or rotations != self.rotations):
                right |= {"unauthorized", "refused", "broken"}
            self.outcomes[outcome] += 1
            if outcome not in right and self.is_up:
                self.faults.append(f"{door} with the ending {ending} gave {outcome}")

    @contextmanager
    def traffic(self, rate: float) -> Iterator[None]:
        stop = threading.Event()
        clients = [
            threading.Thread(target=self.client, args=(seed, CLIENTS / rate, stop))
            for seed in range(CLIENTS)
        ]
        for client in clients:
            client.start()
        try:
            yield
        finally:
            stop.set()
            for client in clients:
                client.join()

    def run(self, seconds: float, rate: float) -> list[tuple[float, ...]]:
        """Returns the figures of MEASURES before each chore."""
        samples, end = list[tuple[float, ...]](), time.monotonic() + seconds
        changes = [self.reload, self.rotate_secret, self.rotate_token]
        chores = itertools.cycle([*changes, self.decide_a_call, self.run_a_sandbox])
        with self.installation.serve() as daemon, self.proxied() as proxy, self.traffic(rate):
            while time.monotonic() < end:
                time.sleep(CHORE_SECONDS)
                samples.append((*measure(daemon.pid), *measure(proxy)))
                chore = next(chores)
                chore()
                self.chores[chore.__name__] += 1
        self.is_up = False
        for _ in range(KILLS):
            with self.installation.serve() as daemon, self.traffic(rate * 10):
                time.sleep(random.uniform(0.5, 1.5))
                daemon.kill()
        return samples

    def check_log(self) -> str:
        verified = self.installation.cli("audit verify")
        recorded = set()
        for file in (self.installation.home / "audit").glob("*.jsonl"):
            for record in map(json.loads, file.read_text().splitlines()):
                if record["event"] == "call":
                    recorded.add((record["arguments"]["lap"], record["arguments"]["step"]))
        if unrecorded := set(self.arrived) - recorded:
            self.faults.append(f"{len(unrecorded)} requests have no record")
        if len(set(self.arrived)) < self.outcomes["whole"] or not self.outcomes["whole"]:
            self.faults.append("the API saw too few requests")
        for file in self.installation.home.rglob("*"):
            with suppress(OSError):
                if MARK.encode() in file.read_bytes():
                    self.faults.append(f"a key is in {file.name}")
        return verified


def measure(pid: int) -> tuple[float, int, int]:
    descriptors, threads = (len(list(Path(f"/proc/{pid}/{it}").iterdir())) for it in ("fd", "task"))
    return resident_megabytes(pid), descriptors, threads


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=120)
    parser.add_argument("--rate", type=float, default=40, help="calls a second, at most")
    options = parser.parse_args()
    if options.minutes < 1 or options.rate <= 0:
        parser.error("a soak needs at least a minute, and a rate above 0")
    with tempfile.TemporaryDirectory() as folder:
        tls = Certificates(Path(folder))
        with mock.serving(tls) as api:
            # Broken connections are the point here, and not worth a traceback each.
            api.handle_error = lambda *_: None  # type: ignore[method-assign]
            soak = Soak(Installation(binary("release"), Path(folder) / "home"), api, tls)
            samples = soak.run(options.minutes * 60, options.rate)
        print(soak.check_log())
    print(f"{len(soak.arrived)} requests reached the API. Agents saw {dict(soak.outcomes)}")
    print(f"Meanwhile: {dict(soak.chores)}, and then {KILLS} kills")
    fifth = len(samples) // 5
    for column, (what, slack) in enumerate(MEASURES):
        medians = [
            statistics.median(sample[column] for sample in samples[at * fifth : (at + 1) * fifth])
            for at in range(5)
        ]
        print(f"Median of the {what} in each fifth of the run:", *(f"{m:.1f}" for m in medians))
        # The first fifth fills caches.
        if medians[4] > medians[1] + slack:
            soak.faults.append(f"the {what} grew")
    for fault, count in Counter(soak.faults).items():
        print(f"FAULT, {count} times: {fault}")
    sys.exit(bool(soak.faults))


if __name__ == "__main__":
    main()
