"""Measures the idle daemon, an unlock, and a long audit log. See docs/performance.md."""

import subprocess
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from benches.proxy import Bench, Target, read_options
from benches.tables import milliseconds, table
from tests.interop.harness import PASSPHRASE, resident_megabytes, run

# The vault's parameters: t=3, m=64 MiB, p=1.
ARGON2 = "argon2 sixteen-byte-salt -id -t 3 -m 16 -p 1 -r".split()
RECORDS = 1_000_000
# The first three find next to nothing. The others print every call.
SEARCHES = ["--agent other", "--id 0123456789ab", "--refused", "--since 1d --json", "--since 1d"]
SILENT: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


def main() -> None:
    options = read_options(__doc__)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        bench = Bench(folder, options.seconds, options.rounds)
        daemon, (_, _, pid) = bench.daemon, bench.start(stack)
        target = Target("enigmagent", [pid], f"{daemon.url}/operations/http2_small", "")
        bench.check(target)
        time.sleep(2)
        print(f"Idle and unlocked, after one call: {resident_megabytes(pid):.1f} MB")

        def unlock() -> list[float]:
            daemon.cli("lock")
            return [milliseconds(partial(daemon.cli, "unlock"), 1)]

        def peer() -> list[float]:
            return [milliseconds(partial(run, ARGON2, PASSPHRASE), 1)]

        table(9, ["Unlock", "ms"], {"`argon2`": peer, "`enigmagent unlock`": unlock})

        records = 0.0
        while records < RECORDS:
            records += 2 * bench.measure(target, 32, 1).rate
        files = [str(path) for path in (daemon.home / "audit").glob("*.jsonl")]
        print(f"\naudit verify: {daemon.cli('audit verify')}")
        rows = {
            "`sha256sum`": lambda: [milliseconds(partial(run, ["sha256sum", *files]), 1)],
            "`audit verify`": lambda: [milliseconds(partial(daemon.cli, "audit verify"), 1)],
            "`audit tail`": lambda: [milliseconds(partial(daemon.cli, "audit tail"), 1)],
            "`doctor`": lambda: [milliseconds(partial(daemon.cli, "doctor"), 1)],
        }
        for flags in SEARCHES:
            command = [daemon.program, "audit", "search", *flags.split()]
            search = partial(subprocess.run, command, env=daemon.env, check=True, **SILENT)
            rows[f"`audit search {flags}`"] = partial(lambda it: [milliseconds(it, 1)], search)
        table(bench.rounds, ["A long log", "ms"], rows)


if __name__ == "__main__":
    main()
