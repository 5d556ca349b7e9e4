"""Measures what an API can tell an agent through status and timing. See docs/policy.md."""

import http.client
import json
import math
import random
import statistics
import sys
import tempfile
import threading
import time
from collections import Counter, defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from tests.interop.harness import Installation, binary

CALLS, SHUFFLES, BINS = 1200, 200, 8
# They also differ within the millisecond, which a timer that counts whole ones would pass on.
DELAYS_US = range(0, 41_000, 5125)
ENDINGS = ["200", "201", "202", "203", "204", "400", "401", "403", "404", "429", "500", "503"]
ENDINGS += ["302", "hang up", "garbage", "silence"]
SETTINGS = {
    "neither": 'timeout = "60ms"',
    "ok": 'timeout = "60ms"\nreturns = "ok"',
    "latency": 'latency = "60ms"',
    "both": 'latency = "60ms"\nreturns = "ok"',
}

# The API's delay, the agent's answer, and how long that took.
Sample = tuple[int, str, float]


class Signaller(BaseHTTPRequestHandler):
    """Ends each call as it is told to, so that we know what was sent."""

    protocol_version = "HTTP/1.1"

    def do_POST(self) -> None:
        signal = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        time.sleep(signal["delay"] / 1e6)
        ending = signal["ending"]
        self.close_connection = not ending.isdigit()
        try:
            if ending.isdigit():
                self.wfile.write(f"HTTP/1.1 {ending} X\r\nContent-Length: 0\r\n\r\n".encode())
            elif ending == "garbage":
                self.wfile.write(b"garbage\r\n\r\n")
            elif ending == "silence":
                self.rfile.read(1)
        except ConnectionError:
            self.close_connection = True


def entropy(values: list[object]) -> float:
    return -sum(n / len(values) * math.log2(n / len(values)) for n in Counter(values).values())


def information(sent: list[int], seen: list[int]) -> float:
    return entropy([*sent]) + entropy([*seen]) - entropy([*zip(sent, seen, strict=True)])


def timing_bits(samples: list[Sample], chance: random.Random) -> tuple[float, float]:
    """The mutual information of delay and time among equal answers, and its error.

    A finite sample shows some where there is none. So the mean for shuffled delays is taken off,
    and the error is two of their standard deviations.
    """
    by_answer = defaultdict(list)
    for delay, answer, _ in sorted(samples, key=lambda sample: sample[2]):
        by_answer[answer].append(delay)

    def total(groups: list[list[int]]) -> float:
        ranks = ([rank * BINS // len(group) for rank in range(len(group))] for group in groups)
        pairs = zip(groups, ranks, strict=True)
        return sum(len(group) * information(group, rank) for group, rank in pairs) / len(samples)

    groups = list(by_answer.values())
    noise = [total([chance.sample(g, len(g)) for g in groups]) for _ in range(SHUFFLES)]
    return total(groups) - statistics.mean(noise), 2 * statistics.stdev(noise)


def probe(port: int, token: str, operation: str, chance: random.Random) -> list[Sample]:
    connection, samples = http.client.HTTPConnection("127.0.0.1", port), []
    for _ in range(CALLS):
        delay = chance.choice(DELAYS_US)
        signal = json.dumps({"delay": delay, "ending": chance.choice(ENDINGS)}).encode()
        bearer, started = {"Authorization": f"Bearer {token}"}, time.perf_counter()
        connection.request("POST", f"/operations/{operation}", signal, bearer)
        answer = connection.getresponse().read().decode()
        samples.append((delay, answer, time.perf_counter() - started))
    return samples


def main() -> None:
    api, chance = ThreadingHTTPServer(("127.0.0.1", 0), Signaller), random.Random(7)
    threading.Thread(target=api.serve_forever, daemon=True).start()
    manifest = f'[services.api]\nurl = "http://127.0.0.1:{api.server_port}"\n'
    manifest += 'allow_networks = ["127.0.0.1/32"]\n'
    for name, settings in SETTINGS.items():
        manifest += f'[operations.{name}]\nservice = "api"\nrequest = "POST /"\n{settings}\n'
        manifest += 'params = { delay = { type = "integer" }, ending = { type = "string" } }\n'
    with tempfile.TemporaryDirectory() as folder:
        daemon = Installation(binary("release"), Path(folder))
        daemon.manifest(manifest)
        token = daemon.cli("agent add listener --allow *")
        print("| Setting | Distinct answers | Bits by answer | Bits by timing |\n|---|---|---|---|")
        with daemon.serve():
            for name in sys.argv[1:] or SETTINGS:
                samples = probe(daemon.port, token, name, chance)
                answers = len({answer for _, answer, _ in samples})
                # The listener may go by the whole time, or by its place within a millisecond.
                phases = [(delay, answer, took % 0.001) for delay, answer, took in samples]
                bits, error = max(timing_bits(view, chance) for view in (samples, phases))
                figures = f"{answers} | {math.log2(answers):.2f} | {bits:.2f} ± {error:.2f}"
                print(f"| {name} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
