"""Waiting for a call that a rule holds for a person."""

import hashlib
import json
import time
from collections.abc import Callable

from ._steps import Steps, Wait
from .errors import ApprovalPending, VaultError
from .results import OperationResult

# A reverse proxy commonly gives up on a request that is silent for a minute.
_LONGEST_POLL = 30
_PAUSE_SECONDS = 0.25
_LONGEST_PAUSE = 5
_MOST_UNCLAIMED = 1000
# A held call outlasts a restart and a locked vault, so none of these is its end.
_PASSING = {"server_unreachable", "connection_lost", "timeout", "invalid_response", "vault_locked"}


def pending(approval: str, rule: str | None) -> ApprovalPending:
    message = f"a person has yet to approve this call; do not repeat it, but wait for {approval}"
    return ApprovalPending(
        "approval_pending", message, status=202, sent=True, rule=rule, approval=approval
    )


def is_undecided(error: VaultError) -> bool:
    """Whether a held call may still be made, after this answer to a question about it."""
    return isinstance(error, ApprovalPending) or error.code in _PASSING


def checked_wait(seconds: float) -> float:
    if isinstance(seconds, int | float) and seconds >= 0:
        return seconds
    raise VaultError("invalid_configuration", "`wait` is a number of seconds, 0 or more")


def follow(
    approval: str, ask: Callable[[float], Steps[OperationResult]], wait: float
) -> Steps[OperationResult]:
    """Asks until the call has ended or the time is up. `ask` takes the seconds to wait."""
    deadline, pause, is_crowded = time.monotonic() + wait, _PAUSE_SECONDS, False
    while True:
        left = max(0, deadline - time.monotonic())
        seconds = 0 if is_crowded else min(left, _LONGEST_POLL)
        try:
            return (yield from ask(seconds))
        except VaultError as error:
            error.approval = approval
            # No room to wait, or the call's own end? A question that does not wait tells which.
            if error.code == "broker_busy" and seconds:
                is_crowded = True
                continue
            if not is_undecided(error):
                raise
            if time.monotonic() >= deadline:
                error.sent = True
                raise
        yield Wait(None, False, min(pause, max(0, deadline - time.monotonic())))
        pause = min(2 * pause, _LONGEST_PAUSE)


class Unclaimed:
    """Held calls whose end a model has yet to be told. Each step is atomic, so there is no lock."""

    def __init__(self) -> None:
        self._calls: dict[str, bytes] = {}

    def keep(self, call: object, approval: str) -> None:
        self._calls[approval] = _digest(call)
        for oldest in list(self._calls)[:-_MOST_UNCLAIMED]:
            self._calls.pop(oldest, None)

    def take(self, call: object) -> str | None:
        if not self._calls:
            return None
        try:
            wanted = _digest(call)
        except (TypeError, ValueError, RecursionError):
            return None  # It is not JSON, so it was never held.
        for approval, digest in self._calls.copy().items():
            if digest == wanted and self._calls.pop(approval, None) is not None:
                return approval
        return None


def _digest(call: object) -> bytes:
    # Read back first, since keys of mixed types cannot be sorted.
    plain = json.loads(json.dumps(call))
    return hashlib.sha256(json.dumps(plain, sort_keys=True).encode()).digest()
