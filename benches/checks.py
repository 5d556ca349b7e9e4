"""The measurements of the neighbours benchmark that need no busy agent."""

import os
import statistics
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from benches.loads import DEPOSITED, EVENTS, OK, RECORDS, add_depositor, deposit, operation
from benches.probe import probing
from benches.proxy import Result, Target
from benches.testbed import Daemon, Testbed

SPEED_UP, EXTRA_CPU, RESTART_SECONDS, DEPOSITS = 1.6, 1.05, 3, 10


class Finding(NamedTuple):
    work: str
    target: str
    measured: str
    is_met: bool


def in_turns(
    testbed: Testbed, name: str, connections: int, daemons: list[tuple[Daemon, int]]
) -> list[tuple[Result, Result]]:
    """Floods two daemons in turns, each pinned to its number of cores."""
    bench, cores = testbed.bench, sorted(os.sched_getaffinity(0))
    with ExitStack() as stack:
        targets = []
        for daemon, count in daemons:
            pin = [*bench.under_test[:-1], ",".join(map(str, cores[:count]))]
            pid = stack.enter_context(daemon.running(pin)).pid
            url = f"{daemon.installation.url}/operations/{name}"
            targets.append(Target(name, [pid], url, "", {"Authorization": f"Bearer {daemon.busy}"}))
            bench.check(targets[-1])
            bench.measure(targets[-1], connections, 1)
        turns = []
        for turn in range(bench.rounds):
            # Each goes first in every other turn, so that a drift favours neither.
            order = -1 if turn % 2 else 1
            first, second = [bench.measure(it, connections, 1) for it in targets[::order]][::order]
            turns.append((first, second))
        return turns


def spread(ratios: list[float]) -> str:
    return f"{statistics.median(ratios):.2f} times ({min(ratios):.2f} to {max(ratios):.2f})"


def two_cores(testbed: Testbed) -> Iterator[Finding]:
    turns = in_turns(testbed, "records", 8, [(Daemon(testbed, RECORDS), n) for n in (1, 2)])
    ratios = [two.rate / one.rate for one, two in turns]
    one, two = (statistics.median(it.rate for it in side) for side in zip(*turns, strict=True))
    yield Finding(
        "650 kB of JSON with a field list, on two cores",
        f"{SPEED_UP} times the calls of one core",
        f"{spread(ratios)}: {two:,.0f} and {one:,.0f} a second",
        statistics.median(ratios) >= SPEED_UP,
    )


def small_call_cpu(testbed: Testbed, baseline: Path) -> Iterator[Finding]:
    for count, cores in [(1, "one core"), (2, "two cores")]:
        daemons = [(Daemon(testbed, program=program), count) for program in (baseline, None)]
        turns = in_turns(testbed, "api_small", 32, daemons)
        ratios = [new.cpu / old.cpu for old, new in turns]
        old, new = (statistics.median(it.cpu for it in side) for side in zip(*turns, strict=True))
        yield Finding(
            f"A small call's CPU, on {cores}",
            f"At most {EXTRA_CPU} times the baseline's",
            f"{spread(ratios)}: {new:.1f} and {old:.1f} µs",
            statistics.median(ratios) <= EXTRA_CPU,
        )


def restart(testbed: Testbed) -> Iterator[Finding]:
    """Does what a plain supervisor does: SIGTERM, a wait for the exit, and a new start."""
    daemon = Daemon(testbed, EVENTS)
    with ExitStack() as stack:
        old = stack.enter_context(daemon.running())
        stack.enter_context(daemon.stream())
        with probing(daemon.port, daemon.modest, "api_small", {}) as timings:
            old.terminate()
            old.wait(60)
            stack.enter_context(daemon.running())
            time.sleep(0.2)
        daemon.call("POST /operations/api_small", None, OK)
    yield Finding(
        "A restart without systemd, with a stream open",
        f"Under {RESTART_SECONDS} s without an answer",
        "; ".join([f"{timings.longest_gap:.2f} s", *daemon.faults]),
        timings.longest_gap < RESTART_SECONDS and not daemon.faults,
    )


def kept_connections(testbed: Testbed) -> Iterator[Finding]:
    other = operation("other", "GET /other", 'returns = ["id"]', service="scripted")
    daemon = Daemon(testbed, DEPOSITED + other)
    token = add_depositor(daemon)
    testbed.scripted_connections.clear()
    with daemon.running():
        daemon.call("POST /operations/other", None, OK)
        for number in range(DEPOSITS):
            scope = "vault" if number % 2 else "memory"
            daemon.call("POST /secrets", deposit(f"CI_{number // 2}", 40, scope), "CI_", token)
            daemon.call("POST /operations/other", None, OK)
    opened = len(testbed.scripted_connections) - 1
    yield Finding(
        f"Another service's connection, over {DEPOSITS} deposits",
        "No new one",
        "; ".join([f"{opened} new", *daemon.faults]),
        opened == 0 and not daemon.faults,
    )
