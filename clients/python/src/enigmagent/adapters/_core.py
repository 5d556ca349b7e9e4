"""What every framework's tool does: pass the arguments on as they are, and answer in JSON."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, NamedTuple, Self

from .._approvals import is_undecided
from .._session import Session
from .._steps import Steps, run, run_async
from ..client import VaultClient
from ..errors import ApprovalPending, VaultError
from . import _describe
from ._schema import Schema

_SETTINGS = ("API_TOKEN", "API_TOKEN_FILE", "SOCKET", "URL", "PORT", "HOME", "TIMEOUT")
# The generic tool works without its list of operations, so a silent daemon must not hold it up.
_LISTING_SECONDS = 5
_PENDING = (
    "this call waits for a person's approval, and is made as soon as they give it; tell the user. "
    "For its result, call this tool again with the same arguments: that makes no second call"
)
_RESUMED = "this is the result of your earlier call, which a person approved; no new call was made"


class Reply(NamedTuple):
    text: str
    is_refusal: bool


@dataclass(frozen=True, eq=False)
class Core:
    name: str
    description: str
    schema: Schema
    operation: str | None
    """None for the generic tool, whose arguments name it."""
    session: Session | None = field(default=None, repr=False)
    """None to follow the environment."""

    @classmethod
    def generic(cls, session: Session | None) -> Self:
        try:
            asking = session or _ambient()
            asking = replace(asking, timeout=min(asking.timeout, _LISTING_SECONDS))
            operations = run(asking.operations())
        except VaultError:
            operations = []
        schema = _describe.generic_schema()
        return cls("enigmagent_execute", _describe.generic(operations), schema, None, session)

    @classmethod
    def for_each_operation(cls, session: Session | None) -> list[Self]:
        return [
            cls(it.name, _describe.single(it), it.input_schema, it.name, session)
            for it in run((session or _ambient()).operations(portable=True))
        ]

    def reply(self, arguments: Mapping[str, Any]) -> Reply:
        return run(self._steps(arguments))

    async def reply_async(self, arguments: Mapping[str, Any]) -> Reply:
        return await run_async(self._steps(arguments))

    def text(self, /, **arguments: Any) -> str:
        return self.reply(arguments).text

    async def text_async(self, /, **arguments: Any) -> str:
        return (await self.reply_async(arguments)).text

    def dump(self) -> dict[str, Any]:
        """Plain data for a framework's serialiser, with nothing of the client."""
        return {
            "name": self.name,
            "description": self.description,
            "schema": self.schema,
            "operation": self.operation,
            "had_client": self.session is not None,
        }

    @classmethod
    def load(cls, saved: Mapping[str, Any]) -> Self:
        # The environment's token may allow more than the client's did.
        if saved["had_client"]:
            raise VaultError(
                "invalid_configuration",
                f"the tool {saved['name']} had a client of its own, which is never saved; "
                "make the tool again",
            )
        return cls(saved["name"], saved["description"], saved["schema"], saved["operation"])

    def _steps(self, arguments: Mapping[str, Any]) -> Steps[Reply]:
        try:
            call = (self.operation, arguments) if self.operation else _unpack(arguments)
            answer = yield from _answer(self.session or _ambient(), *call)
            return Reply(_json(answer), is_refusal=False)
        except VaultError as error:
            answer = error.to_dict()
            if isinstance(error, ApprovalPending):
                del answer["sent"]  # A model would read it as "done".
                answer["message"] = _PENDING
            return Reply(_json(answer), is_refusal=True)


def _answer(session: Session, operation: object, params: Any) -> Steps[dict[str, Any]]:
    """A model can only call the tool again, so a repeat of a held call waits for that call."""
    call = operation, dict(params) if isinstance(params, Mapping) else params or {}
    approval, note = session.unclaimed.take(call), {"note": _RESUMED}
    if approval is None:
        try:
            return (yield from session.call(operation, params, wait=0)).to_dict()
        except ApprovalPending as held:
            approval, note = held.approval, {}
    try:
        result = yield from session.wait_for(approval)
    except BaseException as error:  # A cancellation too.
        if not isinstance(error, VaultError) or is_undecided(error):
            session.unclaimed.keep(call, approval)
        raise
    return {"approval": approval, **note, **result.to_dict()}


def _unpack(arguments: Mapping[str, Any]) -> tuple[object, Any]:
    if "operation" not in arguments or arguments.keys() - {"operation", "params"}:
        raise VaultError(
            "invalid_arguments", "give `operation`, and put all of its arguments inside `params`"
        )
    return arguments["operation"], arguments.get("params")


def _json(value: object) -> str:
    text = json.dumps(value, separators=(",", ":"), ensure_ascii=False)
    # An API's lone surrogate goes back to its JSON escape, since UTF-8 cannot carry it.
    return text.encode(errors="backslashreplace").decode()


def _ambient() -> Session:
    return _session_for(hash(tuple(os.environ.get(f"ENIGMAGENT_{name}") for name in _SETTINGS)))


@lru_cache(maxsize=1)
def _session_for(settings_hash: int) -> Session:
    """Tools share one session, and so its connections, while the settings stay the same."""
    return VaultClient.from_env()._session
