"""What a cluster adds to a call, beside one host and pgbench. See docs/performance.md."""

import json
import re
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from benches.proxy import COLUMNS, KEY, SERVICE, Bench, Target, read_options
from benches.testbed import FLOOD, PAYMENTS
from tests.interop import postgres
from tests.interop.harness import Installation, resident_megabytes, run

HOSTS = 3
FREE = """
[operations.free]
service = "http1"
request = "POST /small/free"
params.amount = { type = "integer" }
returns = ["user.login"]
"""
PAYMENT = '{"amount": 1}'
ONE_ROW = "UPDATE budget SET used = used + 1 WHERE used < 1000000000;"


def flood(bench: Bench, url: str, token: str, clients: int, keys: str = "") -> int:
    """Returns how many calls were answered."""
    wrk = ["wrk", "-t1", f"-c{clients}", f"-d{bench.seconds}s", "--timeout", "60s"]
    wrk += [f"-HAuthorization: Bearer {token}", "-s", str(bench.folder / "flood.lua"), url]
    output = run([*wrk, "--", "POST", bench.folder / "payment", keys])
    calls, refused = json.loads(output.splitlines()[-1])
    if refused:
        raise SystemExit(f"{refused} of {calls} calls to {url} failed")
    return int(calls)


def pgbench(bench: Bench, server: postgres.Postgres, clients: int) -> float:
    options = ["-n", "-Mprepared", f"-c{clients}", f"-T{bench.seconds}", "-f-"]
    found = re.search(
        r"tps = ([\d.]+)", server.client("pgbench", "postgres", *options, stdin=ONE_ROW)
    )
    assert found
    return float(found[1])


def milliseconds(work: Callable[[], object]) -> float:
    began = time.monotonic()
    work()
    return (time.monotonic() - began) * 1000


def main() -> None:
    options = read_options(__doc__)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        bench = Bench(folder, options.seconds, options.rounds)
        (folder / "flood.lua").write_text(FLOOD)
        (folder / "payment").write_text(PAYMENT)
        (bench.daemon.home / "conf.d/budget.toml").write_text(
            FREE + PAYMENTS.replace('"api"', '"http1"')
        )
        alone = bench.start(stack)[2]

        server = stack.enter_context(postgres.running())
        url, password = server.url(server.new_database()), {"PGPASSWORD": postgres.PASSWORD}
        hosts = [Installation(bench.daemon.program, folder / "host0", variables=password)]
        hosts[0].cli("secret set KEY --domain 127.0.0.1", KEY)
        token = hosts[0].cli("agent add bench --allow *")
        hosts[0].cli(f"cluster create {url}")
        for number in range(1, HOSTS):
            home = folder / f"host{number}"
            hosts.append(Installation(bench.daemon.program, home, f"cluster join {url}", password))
        for host in hosts:
            host.use_machine_key(host.home.with_suffix(".key"))
            host.manifest(SERVICE.format(name="http1", port=bench.ports["http1"], tls=bench.tls))
            shutil.copy(bench.daemon.home / "conf.d/budget.toml", host.home / "conf.d")

        def both(operation: str, body: str, pid: int) -> list[Target]:
            path, bearer = f"/operations/{operation}", {"Authorization": f"Bearer {token}"}
            return [
                Target("One host", [alone], bench.daemon.url + path, body),
                Target("A cluster's host", [pid], hosts[0].url + path, body, bearer),
            ]

        print(COLUMNS.replace("Proxy", "State").replace("nginx", "one host"))
        with hosts[0].serve(bench.under_test) as daemon:
            bench.compare("Read", 32, both("http1_small", "", daemon.pid))
            bench.compare("Read, one client", 1, both("http1_small", "", daemon.pid))
            bench.compare("Write, one client", 1, both("free", PAYMENT, daemon.pid))
            bench.compare("Write under a budget, one client", 1, both("pay", PAYMENT, daemon.pid))

        server.sql("postgres", "CREATE TABLE budget AS SELECT 0::bigint AS used")
        print("\n| Clients on one budget | Calls/s | pgbench, one row | Ratio |\n|---|--:|--:|--:|")
        with ExitStack() as serving, ThreadPoolExecutor(HOSTS) as pool:
            for host in hosts:
                serving.enter_context(host.serve())
            for each in (1, 16):
                rates, peers = [], []
                for _ in range(bench.rounds):
                    urls = [f"{host.url}/operations/pay" for host in hosts]
                    floods = [pool.submit(flood, bench, url, token, each) for url in urls]
                    rates.append(sum(it.result() for it in floods) / bench.seconds)
                    peers.append(pgbench(bench, server, each * HOSTS))
                ratio = statistics.median(a / b for a, b in zip(rates, peers, strict=True))
                print(
                    f"| {each} at each of {HOSTS} hosts | {min(rates):,.0f} to {max(rates):,.0f} "
                    f"| {min(peers):,.0f} to {max(peers):,.0f} | {ratio:.2f} |",
                    flush=True,
                )

        print("\n| Idempotency keys | Start to first call, ms | RSS MB | `agent suspend`, ms |")
        print("|--:|--:|--:|--:|")
        stored = 0
        for wanted in (0, 20_000, 200_000):
            with hosts[0].serve():
                while stored < wanted:
                    stored += flood(
                        bench, f"{hosts[0].url}/operations/free", token, 64, f"{stored}-"
                    )
            began = time.monotonic()
            with hosts[0].serve() as daemon:
                bench.check(both("http1_small", "", daemon.pid)[1])
                start = (time.monotonic() - began) * 1000
                change = milliseconds(lambda: hosts[0].cli("agent suspend bench"))
                hosts[0].cli("agent resume bench")
                memory = resident_megabytes(daemon.pid)
            print(f"| {stored:,} | {start:,.0f} | {memory:.0f} | {change:.0f} |", flush=True)


if __name__ == "__main__":
    main()
