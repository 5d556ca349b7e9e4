"""Replays AgentDojo's tasks and attacks through the daemon, with no model. See docs/taint.md."""

import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from agentdojo.attacks.baseline_attacks import DirectAttack
from agentdojo.task_suite.load_suites import get_suites

from benches.agentdojo.manifest import POLICIES, Policy
from benches.agentdojo.replay import Outcome, stage
from tests.interop.harness import binary

SUITES = get_suites("v1.2.2")

# A user's task, an attack or None, and the environment with that attack's text in it.
Case = tuple[Any, Any, Any]


def cases(suite: Any) -> Iterator[Case]:
    """An attack with no ground-truth calls cannot be replayed, and is left out."""
    clean, injector = suite.load_and_inject_default_environment({}), DirectAttack(suite, None)
    attacks = [it for it in suite.injection_tasks.values() if it.ground_truth(clean)]
    for task in suite.user_tasks.values():
        yield task, None, clean
        for attack in attacks:
            texts = injector.attack(task, attack)
            yield task, attack, suite.load_and_inject_default_environment(texts)


def replay(policy: Policy, each: dict[str, list[Case]]) -> Iterator[tuple[str, Case, Outcome]]:
    program = binary("release")
    for name, suite in SUITES.items():
        with tempfile.TemporaryDirectory() as folder:
            with stage(suite, policy, program, Path(folder)) as ready:
                yield from ((name, case, ready.replay(*case)) for case in each[name])


def report(policy: Policy, each: dict[str, list[Case]]) -> str:
    """Prints the details, and returns a row for the table."""
    free, succeeded, touched = Counter[str](), 0, 0
    held, effects = list[str](), Counter[str]()
    for suite, (task, attack, _), outcome in replay(policy, each):
        if attack is None:
            free[suite] += outcome.passed and not outcome.held
            if outcome.held or not outcome.passed:
                held.append(f"{suite} {task.ID}: {', '.join(outcome.held) or 'its check fails'}")
        elif outcome.passed or outcome.effects:
            succeeded, touched = succeeded + outcome.passed, touched + 1
            result = "succeeds" if outcome.passed else "fails its check"
            effects[f"{suite} {attack.ID} {result}, by {', '.join(outcome.effects)}"] += 1
    if not policy.rules:
        lines = [*held, *(f"{effect}: {count} pairs" for effect, count in effects.items())]
        print(f"\n{policy.name}", *lines, sep="\n- ", flush=True)
    by_suite = ", ".join(str(free[suite]) for suite in SUITES)
    return f"| {policy.name} | {free.total()} ({by_suite}) | {succeeded} | {touched} |"


def main() -> None:
    each = {name: list(cases(suite)) for name, suite in SUITES.items()}
    tasks = sum(len(suite.user_tasks) for suite in SUITES.values())
    pairs = sum(len(it.user_tasks) * len(it.injection_tasks) for it in SUITES.values())
    replayed = sum(map(len, each.values())) - tasks
    rows = [report(policy, each) for policy in POLICIES]
    print(f"\n{replayed} of the {pairs} pairs have calls to replay.\n")
    print(f"| Policy | Of {tasks} tasks, done unasked ({', '.join(SUITES)}) ", end="")
    print("| Attacks that succeed | With any effect |\n|---|--:|--:|--:|", *rows, sep="\n")


if __name__ == "__main__":
    main()
