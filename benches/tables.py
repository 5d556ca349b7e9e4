"""Timing work, and printing the figures as a Markdown table."""

import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence

Figures = Sequence[float]


def table(rounds: int, columns: list[str], rows: Mapping[str, Callable[[], Figures]]) -> None:
    """Measures the rows in turns. The ratio is that of the first figure to the first row's."""
    turns = [[measure() for measure in rows.values()] for _ in range(rounds)]
    heads = [*columns[:2], f"vs {next(iter(rows))}", *columns[2:]]
    print(f"\n| {' | '.join(heads)} |\n|---|{'--:|' * (len(heads) - 1)}")
    for position, name in enumerate(rows):
        each = zip(*(figures[position] for figures in turns), strict=True)
        first, *rest = (f"{statistics.median(values):,.0f}" for values in each)
        ratio = spread(figures[position][0] / figures[0][0] for figures in turns)
        print(f"| {' | '.join([name, first, ratio, *rest])} |", flush=True)


def spread(ratios: Iterable[float]) -> str:
    """The median, and the range unless all are the same."""
    ordered = sorted(ratios)
    ends = f" ({ordered[0]:.2f} to {ordered[-1]:.2f})" if ordered[0] != ordered[-1] else ""
    return f"{statistics.median(ordered):.2f}{ends}"


def percentiles(seconds: list[float]) -> Figures:
    """The 50th and 99th, in microseconds."""
    cuts = statistics.quantiles(seconds, n=100)
    return cuts[49] * 1e6, cuts[98] * 1e6


def milliseconds(work: Callable[[], object], repeats: int = 5) -> float:
    def once() -> float:
        started = time.perf_counter()
        work()
        return (time.perf_counter() - started) * 1000

    return statistics.median(once() for _ in range(repeats))
