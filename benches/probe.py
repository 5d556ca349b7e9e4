"""A modest agent, which times small calls from a process of its own."""

import http.client
import json
import select
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field

PAUSE = 0.005


@dataclass
class Timings:
    """In seconds."""

    waits: list[float] = field(default_factory=list)
    failures: int = 0
    # From one good answer to the next, or to the end.
    longest_gap: float = 0

    def add(self, wait: float) -> None:
        """Also counts the calls that were due meanwhile, or a stall would be only one sample."""
        self.waits += [wait - missed * PAUSE for missed in range(max(1, int(wait / PAUSE)))]

    def p99(self) -> float:
        return statistics.quantiles(self.waits, n=100, method="inclusive")[98]


@contextmanager
def probing(port: int, token: str, operation: str, arguments: object) -> Iterator[Timings]:
    """Calls the operation for the length of the block. The timings are filled in at its end."""
    command = [sys.executable, __file__, str(port), operation, json.dumps(arguments)]
    timings, pipe = Timings(), subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, bufsize=1) as process:
        assert process.stdin and process.stdout
        print(token, file=process.stdin)
        if not process.stdout.readline():
            raise SystemExit(f"{operation} fails even without a load")
        yield timings
        vars(timings).update(json.loads(process.communicate()[0]))


def main() -> None:
    """Reads the token from standard input, and calls until that is closed."""
    port, operation, body = sys.argv[1:]
    headers = {"Authorization": f"Bearer {input()}"}
    client = http.client.HTTPConnection("127.0.0.1", int(port), timeout=60)

    def call() -> bool:
        try:
            client.request("POST", f"/operations/{operation}", body.encode(), headers)
            return b'"acme"' in client.getresponse().read()
        except (OSError, http.client.HTTPException):
            client.close()
            return False

    if not call():
        sys.exit(1)
    print("ready", flush=True)
    timings, answered = Timings(), time.perf_counter()
    while len(timings.waits) < 2 or not select.select([sys.stdin], [], [], PAUSE)[0]:
        started = time.perf_counter()
        is_good, now = call(), time.perf_counter()
        timings.add(now - started)
        timings.longest_gap = max(timings.longest_gap, now - answered)
        timings.failures += not is_good
        answered = now if is_good else answered
    print(json.dumps(asdict(timings)))


if __name__ == "__main__":
    main()
