"""The daemon's routes, written once for both clients."""

import json
import math
import re
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn, Self, SupportsIndex, TypeVar

from ._approvals import Unclaimed, checked_wait, follow, pending
from ._http import Request, Response
from ._pool import Pool
from ._steps import Steps
from ._token import Concealed, checked, conceal
from .errors import ApprovalPending, VaultError
from .results import Decision, Operation, OperationResult, VaultEntry, VaultStatus

T = TypeVar("T")

# These go into the request's head as they are.
_OPERATION = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,63}")
_ID = re.compile(r"[A-Za-z0-9_-]{1,128}")
_IDEMPOTENCY_KEY = re.compile(r"(?! )[ -~]{1,255}(?<! )")

# How long the daemon may take to answer, beyond the wait that it was asked for.
_GRACE_SECONDS = 10

_ENCODER = json.JSONEncoder(separators=(",", ":"), allow_nan=False, ensure_ascii=False)


@dataclass(frozen=True, slots=True, eq=False)
class Session:
    """A token, and the way to its daemon."""

    token: Concealed
    pool: Pool
    resolver: Pool | None
    timeout: float
    origin: str
    token_id: str | None = None
    expires: str | None = None
    unclaimed: Unclaimed = field(default_factory=Unclaimed)

    def __deepcopy__(self, memo: object) -> Self:
        """Frameworks copy their tools freely, and each copy must still work."""
        return self

    def __reduce_ex__(self, protocol: SupportsIndex) -> NoReturn:
        raise TypeError(
            "a client holds a token, so it cannot be pickled; make one where it is used"
        )

    def close(self) -> None:
        self.pool.close()
        if self.resolver:
            self.resolver.close()

    def status(self) -> Steps[VaultStatus]:
        return self._get(
            "/status", lambda it: VaultStatus(it["status"], it["unlocked"], it["version"])
        )

    def secrets(self) -> Steps[list[VaultEntry]]:
        return self._get(
            "/list", lambda it: [VaultEntry(e["name"], tuple(e["domains"])) for e in it["entries"]]
        )

    def operations(self, *, portable: bool = False) -> Steps[list[Operation]]:
        def by_name(listing: Any) -> list[Operation]:
            return [
                _operation(it) for it in listing["operations"] if not it.get("passthrough_only")
            ]

        return self._get("/operations?portable=true" if portable else "/operations", by_name)

    def call(
        self,
        operation: object,
        params: Mapping[str, Any] | None,
        idempotency_key: str | None = None,
        timeout: float | None = None,
        wait: float | None = None,
    ) -> Steps[OperationResult]:
        request = Request("POST", _route(operation), self.token, _encode(params))
        if idempotency_key is not None:
            advice = (
                "an idempotency key is 1 to 255 printable ASCII characters, with no outer space"
            )
            key = _matching(_IDEMPOTENCY_KEY, idempotency_key, advice)
            request.headers["Idempotency-Key"] = key
        timeout = self.timeout if timeout is None else checked_timeout(timeout)
        deadline = time.monotonic() + (timeout if wait is None else checked_wait(wait))
        response = yield from self.pool.send(request, timeout, is_safe=False)
        try:
            return _outcome(response)
        except ApprovalPending as held:
            if time.monotonic() >= deadline:
                raise
            approval = held.approval
        return (yield from self.wait_for(approval, max(0, deadline - time.monotonic())))

    def wait_for(self, approval: str, wait: float | None = None) -> Steps[OperationResult]:
        approval = _matching(_ID, approval, "give the `approval` of an `ApprovalPending`")

        def ask(seconds: float) -> Steps[OperationResult]:
            request = Request("GET", f"/approvals/{approval}?wait={seconds:.3f}", self.token)
            timeout = seconds + min(self.timeout, _GRACE_SECONDS)
            return _outcome((yield from self.pool.send(request, timeout, is_safe=True)))

        return follow(approval, ask, self.timeout if wait is None else checked_wait(wait))

    def dry_run(self, operation: str, params: Mapping[str, Any] | None) -> Steps[Decision]:
        request = Request("POST", f"{_route(operation)}?dry_run=true", self.token, _encode(params))
        return self._ask(
            request,
            lambda it: Decision(it["operation"], it["verdict"], it["arguments"], it.get("rule")),
            is_safe=True,
        )

    def delegate(self, allow: str | Iterable[str], ttl: int, task: str | None) -> Steps["Session"]:
        globs = [allow] if isinstance(allow, str) else list(allow)
        body = _encode({"allow": globs, "ttl": ttl, "task": task})

        def child(it: Any) -> "Session":
            token = checked(conceal(it.pop("token")))
            return replace(
                self, token=token, token_id=it["id"], expires=it["expires"], unclaimed=Unclaimed()
            )

        return self._ask(Request("POST", "/tokens", self.token, body), child, is_safe=False)

    def revoke(self, token_id: str | None) -> Steps[None]:
        token_id = _matching(_ID, token_id, "give the `token_id` of a delegated client")
        request = Request("DELETE", f"/tokens/{token_id}", self.token)
        return self._ask(request, lambda _: None, is_safe=False)

    def resolve(self, placeholder: str, origin: str | None) -> Steps[str]:
        if self.resolver is None:
            raise VaultError("raw_resolve_disabled", "this client has allow_raw_resolve=False")
        question = {"placeholder": placeholder, "origin": self.origin if origin is None else origin}
        request = Request("POST", "/resolve", self.token, _encode(question))
        response = yield from self.resolver.send(request, self.timeout, is_safe=True)
        return _read(response, lambda it: str(it["value"]), is_safe=True)

    def _get(self, target: str, shape: Callable[[Any], T]) -> Steps[T]:
        return self._ask(Request("GET", target, self.token), shape, is_safe=True)

    def _ask(self, request: Request, shape: Callable[[Any], T], *, is_safe: bool) -> Steps[T]:
        response = yield from self.pool.send(request, self.timeout, is_safe=is_safe)
        return _read(response, shape, is_safe=is_safe)


def checked_timeout(seconds: float | str) -> float:
    try:
        if 0 < float(seconds) < math.inf:
            return float(seconds)
    except (TypeError, ValueError):
        pass
    raise VaultError("invalid_configuration", "a timeout is a positive number of seconds")


def _matching(pattern: re.Pattern[str], text: object, advice: str) -> str:
    if isinstance(text, str) and (match := pattern.fullmatch(text)):
        return match[0]  # Not `text`, which as an enum's member would format as its name.
    raise VaultError("invalid_arguments", advice)


def _route(operation: object) -> str:
    advice = "an operation's name is a letter, then up to 63 letters, digits, `_` or `-`"
    return f"/operations/{_matching(_OPERATION, operation, advice)}"


def _encode(params: Mapping[str, Any] | None) -> bytes:
    if params is None:
        return b""
    if not isinstance(params, Mapping):
        raise VaultError("invalid_arguments", "`params` must be an object of arguments by name")
    try:
        return _ENCODER.encode(dict(params)).encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise VaultError("invalid_arguments", f"the arguments are not JSON: {error}") from None


def _read(response: Response, shape: Callable[[Any], T], *, is_safe: bool) -> T:
    """Gives an answer its shape, or raises its refusal."""
    code, message = "invalid_response", f"the answer, a {response.status}, is not the daemon's"
    try:
        if response.status < 300:
            return shape(json.loads(response.body.reveal() or b"null"))
        if response.status >= 400:
            raise _refusal(json.loads(response.body.reveal()), response)
        code, message = "redirect_not_allowed", "the daemon's address answered with a redirect"
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        pass  # Not chained, since a decoder's error holds the whole body.
    raise VaultError(code, message, status=response.status, sent=not is_safe)


def _refusal(it: Any, response: Response) -> VaultError:
    pause = response.headers.get("retry-after", "")
    return VaultError(
        str(it["error"]),
        str(it.get("message", "")),
        status=response.status,
        sent=it.get("sent") is True,
        api_status=it.get("status"),
        retry_after=int(pause) if pause.isdecimal() else None,
        rule=it.get("rule"),
    )


def _outcome(response: Response) -> OperationResult:
    def shape(it: Any) -> OperationResult:
        if response.status == 202:
            raise pending(str(it["approval"]), it.get("rule"))
        return OperationResult(
            it["operation"],
            it.get("status"),
            it["ok"],
            it.get("data"),
            captured=tuple(it.get("captured", ())),
            replayed=response.headers.get("idempotent-replayed") == "true",
            signs=tuple(it.get("signs", ())),
            redacted=dict(it.get("redacted", {})),
            masked=it.get("masked", 0),
            removed=it.get("removed", 0),
            failure=it.get("failure"),
        )

    return _read(response, shape, is_safe=False)


def _operation(it: Any) -> Operation:
    effect = it.get("effect", "write")  # What a daemon does not call a read may be a write.
    return Operation(it["name"], it["description"] or "", it["input_schema"], effect)
