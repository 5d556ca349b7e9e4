"""Measures what one agent's load costs another, and the operator. See docs/performance.md."""

import argparse
import re
import resource
import shutil
import sys
import tempfile
import time
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benches import checks
from benches.loads import LOADS, Load
from benches.probe import Timings, probing
from benches.proxy import Bench, cpu_seconds
from benches.tables import milliseconds
from benches.testbed import Daemon, Testbed
from tests.interop.harness import resident_megabytes

P99_MS, WORST_MS, OPERATOR_MS = 20, 100, 1000
# Above the idle daemon. The first is the default of `max_buffered`.
PEAK_MB, KEPT_MB = (512 << 20) / 1e6, 64
REST_SECONDS = 10
COMMANDS = ["agent suspend idle", "agent resume idle", "approvals list"]
CHECKS = {
    "cores": checks.two_cores,
    "restart": checks.restart,
    "connections": checks.kept_connections,
}

HEAD = f"""\
| Load | Answered / refused | Small call, ms | With a budget, ms | Operator, ms | Memory, MB | Met |
|---|--:|--:|--:|--:|--:|---|
| Figures | | p99 / worst | p99 / worst | Worst | Before / peak / {REST_SECONDS} s later | |
| Target | | {P99_MS} / {WORST_MS} | {P99_MS} / {WORST_MS} | {OPERATOR_MS:,} \
| +{PEAK_MB:.0f} at the peak, +{KEPT_MB} later | |"""


@dataclass
class Outcome:
    title: str
    daemon: Daemon
    small: Timings
    budgeted: Timings
    operator_ms: float
    before_mb: float
    # The peak, and what is left after the rest.
    memory: Future[tuple[float, float]]

    def misses(self) -> list[str]:
        peak, after = self.memory.result()
        holds = {
            "small call": is_prompt(self.small),
            "budget": is_prompt(self.budgeted),
            "failed calls": not self.small.failures + self.budgeted.failures,
            "operator": self.operator_ms < OPERATOR_MS,
            "peak": peak <= self.before_mb + PEAK_MB,
            "memory kept": after <= self.before_mb + KEPT_MB,
            "wrong answers": not self.daemon.faults,
        }
        return [name for name, is_met in holds.items() if not is_met]

    def row(self) -> str:
        cells = [
            self.title,
            f"{self.daemon.answered:,} / {self.daemon.refused:,}",
            *(
                f"{timings.p99() * 1e3:,.1f} / {max(timings.waits) * 1e3:,.0f}"
                for timings in (self.small, self.budgeted)
            ),
            f"{self.operator_ms:,.0f}",
            " / ".join(f"{size:,.0f}" for size in (self.before_mb, *self.memory.result())),
            f"No: {', '.join(misses)}" if (misses := self.misses()) else "Yes",
        ]
        return f"| {' | '.join(cells)} |"


def is_prompt(timings: Timings) -> bool:
    return timings.p99() * 1e3 < P99_MS and max(timings.waits) * 1e3 <= WORST_MS


def measure(testbed: Testbed, load: Load, pool: ThreadPoolExecutor) -> Outcome:
    """Each load gets a new daemon, which then rests while the next load runs."""
    daemon = Daemon(testbed, load.manifest)
    with ExitStack() as stack:
        stack.callback(shutil.rmtree, daemon.folder)
        pid = stack.enter_context(daemon.running(load.prepare(daemon))).pid
        probe = partial(probing, daemon.port, daemon.modest)
        with probe("api_small", {}) as small, probe("pay", {"amount": 1}) as budgeted:
            before = resident_megabytes(pid)
            operator = operate(daemon, pool.submit(load.work, daemon))
            wait_for_quiet(pid)
        memory = pool.submit(rest, pid, stack.pop_all())
    return Outcome(str(load.work.__doc__), daemon, small, budgeted, operator, before, memory)


def operate(daemon: Daemon, work: Future[None]) -> float:
    """Gives the commands during the work and once after it. Returns the longest time, in ms."""
    times, is_over = [], False
    while not is_over:
        is_over = bool(wait([work], timeout=0.7).done)
        for command in COMMANDS:
            try:
                times.append(milliseconds(partial(daemon.cli, command), 1))
            except RuntimeError as error:
                daemon.faults.append(f"`{command}` failed: {str(error)[:200]}")
    work.result()
    return max(times, default=float("inf"))


def wait_for_quiet(pid: int) -> None:
    """Work that wrk abandoned may go on, and must not fall into the next load's figures."""
    for _ in range(300):
        before = cpu_seconds([pid])
        time.sleep(0.1)
        if cpu_seconds([pid]) - before < 0.05:
            return


def rest(pid: int, stack: ExitStack) -> tuple[float, float]:
    with stack:
        time.sleep(REST_SECONDS)
        peak = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]
        return int(peak) * 1024 / 1e6, resident_megabytes(pid)


def read_options() -> argparse.Namespace:
    names = [*LOADS, *CHECKS, "cpu"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"run only these: {', '.join(names)}")
    parser.add_argument("--baseline", type=Path, help="the program that `cpu` compares with")
    parser.add_argument("--seconds", type=int, default=2, help="the length of a flood")
    parser.add_argument("--rounds", type=int, default=5, help="turns for `cores` and `cpu`")
    options = parser.parse_args()
    if unknown := set(options.names) - set(names):
        parser.error(f"unknown: {', '.join(sorted(unknown))}. There are {', '.join(names)}")
    if options.seconds < 1 or options.rounds < 1:
        parser.error("--seconds and --rounds must be at least 1")
    if options.baseline and not options.baseline.is_file():
        parser.error(f"{options.baseline} is not a file")
    if "cpu" in options.names and not options.baseline:
        parser.error("`cpu` needs --baseline")
    options.names = options.names or names
    if "slow-dns" in options.names and not shutil.which("cc"):
        parser.error("`slow-dns` needs a C compiler, as cc")
    return options


def report(outcomes: list[Outcome], findings: list[checks.Finding]) -> None:
    if outcomes:
        print(HEAD, *(outcome.row() for outcome in outcomes), "", sep="\n")
    if findings:
        print("| Work | Target | Measured | Met |\n|---|---|---|---|")
    for work, target, measured, is_met in findings:
        print(f"| {work} | {target} | {measured} | {'Yes' if is_met else 'No'} |")
    for outcome in outcomes:
        for fault in dict.fromkeys(outcome.daemon.faults):
            print(f"\n{outcome.title}: {fault}")


def main() -> None:
    options = read_options()
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    outcomes: list[Outcome] = []
    findings: list[checks.Finding] = []
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        bench = Bench(folder, options.seconds, options.rounds)
        # With a third core, wrk keeps off the daemon's two.
        bench.load = bench.api
        testbed = Testbed(bench, stack)
        pool = stack.enter_context(ThreadPoolExecutor(len(options.names) + 1))
        # Also when a later step fails, so that the figures so far are not lost.
        stack.callback(report, outcomes, findings)
        for name in options.names:
            started = time.monotonic()
            if name in LOADS:
                outcomes.append(measure(testbed, LOADS[name], pool))
            elif name in CHECKS:
                findings += CHECKS[name](testbed)
            elif options.baseline:
                findings += checks.small_call_cpu(testbed, options.baseline.absolute())
            else:
                print("cpu: left out, since there is no --baseline", file=sys.stderr)
                continue
            print(f"{name}: {time.monotonic() - started:.0f} s", file=sys.stderr)
    is_met = all(it.is_met for it in findings) and not any(it.misses() for it in outcomes)
    sys.exit(not is_met)


if __name__ == "__main__":
    main()
