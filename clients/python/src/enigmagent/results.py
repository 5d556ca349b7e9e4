"""What the daemon answers."""

from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True, slots=True)
class OperationResult:
    """The API answered, though perhaps with an error of its own: see `ok`."""

    operation: str
    status: int | None
    """The API's status, unless the operation hides it."""
    ok: bool
    data: Any = None
    """The part of the answer that the operation returns."""
    captured: tuple[str, ...] = ()
    """The names of the secrets that the call stored."""
    replayed: bool = False
    """This is the result of an earlier call with the same idempotency key."""
    signs: tuple[str, ...] = ()
    """The signs of prompt injection that were found in `data`."""
    redacted: dict[str, int] = field(default_factory=dict, hash=False)
    """How many values of each kind were taken out of `data`."""
    masked: int = 0
    """How many secrets in `data` were overwritten with `*`."""
    removed: int = 0
    """How many invisible characters were taken out of `data`."""
    failure: str | None = None
    """Why the call is not `ok`, if the API's status does not say."""

    def to_dict(self) -> dict[str, Any]:
        """The result in the daemon's own shape."""
        fields = {
            "operation": self.operation,
            "status": self.status,
            "ok": self.ok,
            "failure": self.failure,
            # Before the data, which they warn of, and whose end a framework may cut off.
            "signs": list(self.signs) or None,
            "redacted": dict(self.redacted) or None,
            "masked": self.masked or None,
            "removed": self.removed or None,
            "data": self.data,
            "captured": list(self.captured) or None,
        }
        return {name: value for name, value in fields.items() if value is not None}


@dataclass(frozen=True, slots=True)
class Decision:
    """What would become of a call. `arguments` has the defaults filled in."""

    operation: str
    verdict: str
    arguments: dict[str, Any]
    rule: str | None = None
    """The rule that would hold it, if the verdict is `ask`."""


@dataclass(frozen=True, slots=True)
class Operation:
    """An operation that the caller may use."""

    name: str
    description: str
    input_schema: dict[str, Any]
    effect: Literal["read", "write", "destroy"]


@dataclass(frozen=True, slots=True)
class VaultEntry:
    """A secret's name, and the domains that it may be sent to."""

    name: str
    domains: tuple[str, ...]

    @property
    def domain(self) -> str | None:
        """The first of `domains`."""
        return self.domains[0] if self.domains else None


@dataclass(frozen=True, slots=True)
class VaultStatus:
    """The daemon's state."""

    status: str
    unlocked: bool
    version: str
