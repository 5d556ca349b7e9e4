"""The blocking client and its asyncio twin."""

import copy
import os
from collections.abc import Iterable, Mapping
from typing import Any, Self

from . import _address, _token
from ._dial import tls_context
from ._pool import Pool
from ._session import Session, checked_timeout
from ._steps import run, run_async
from .errors import ApprovalPending, VaultError
from .results import Decision, Operation, OperationResult, VaultEntry, VaultStatus

__all__ = [
    "ApprovalPending",
    "AsyncVaultClient",
    "Decision",
    "Operation",
    "OperationResult",
    "VaultClient",
    "VaultEntry",
    "VaultError",
    "VaultStatus",
]

# Longer than the daemon's own 30 s for a call, whose refusal says more than our timeout can.
_DEFAULT_TIMEOUT = 120


class _Client:
    def __init__(
        self,
        host: str | None = None,
        port: int | None = None,
        timeout: float | None = None,
        origin: str = "http://localhost",
        api_token: str | None = None,
        allow_raw_resolve: bool = True,
        *,
        socket: str | os.PathLike[str] | None = None,
        url: str | None = None,
        ca_file: str | os.PathLike[str] | None = None,
    ) -> None:
        """Connects at the first call. What is not given here comes from the environment.

        Args:
            host, port: A loopback address, for plain HTTP.
            timeout: Seconds for a whole call, with any wait for a person's approval.
            origin: The default for `resolve`.
            api_token: The agent's token.
            allow_raw_resolve: With False, `resolve` is refused without asking the daemon.
            socket: The agents' Unix socket. It is tried before a port.
            url: The daemon's port, in place of `host` and `port`. Off loopback it must be https.
            ca_file: PEM roots to trust for `url`, in place of the platform's.
        """
        given = None if api_token is None else _token.conceal(api_token)
        del api_token  # A traceback would show it.
        token = _token.checked(_token.from_environment() if given is None else given)
        addresses = _address.chosen(socket, url, host, port) or _address.from_environment()
        has_tls = any(isinstance(it, _address.Port) and it.has_tls for it in addresses)
        tls = tls_context(ca_file) if has_tls else None
        usual = os.environ.get("ENIGMAGENT_TIMEOUT") or _DEFAULT_TIMEOUT
        self._session = Session(
            token=token,
            pool=Pool(addresses, tls),
            resolver=Pool(_address.of_resolver(addresses), tls) if allow_raw_resolve else None,
            timeout=checked_timeout(usual if timeout is None else timeout),
            origin=origin,
        )

    @classmethod
    def from_env(cls) -> Self:
        """A client with the token and the address that the environment names."""
        return cls()

    @property
    def timeout(self) -> float:
        return self._session.timeout

    @property
    def token_id(self) -> str | None:
        """Of a delegated client: what `revoke` takes. It is no secret."""
        return self._session.token_id

    @property
    def expires(self) -> str | None:
        """Of a delegated client: when its token ends."""
        return self._session.expires

    def reveal_token(self) -> str:
        """The token itself, to hand a delegated one to another process."""
        return self._session.token.reveal().decode()

    def __repr__(self) -> str:
        if not hasattr(self, "_session"):  # In the traceback of a failed `__init__`.
            return f"<{type(self).__name__}>"
        return f"<{type(self).__name__} for {' or '.join(map(str, self._session.pool.addresses))}>"

    def _with(self, session: Session) -> Self:
        client = copy.copy(self)
        client._session = session
        return client


class VaultClient(_Client):
    """A blocking client. Threads and forked processes can share one.

    Every method raises `VaultError` for a refusal, or if the daemon cannot be reached.
    """

    def execute(self, operation: str | None = None, /, **params: Any) -> OperationResult:
        """Calls an operation. Every keyword is one of its arguments, whatever its name."""
        return run(self._session.call(_named(operation, params), params))

    def call(
        self,
        operation: str,
        params: Mapping[str, Any] | None = None,
        *,
        idempotency_key: str | None = None,
        timeout: float | None = None,
        wait: float | None = None,
    ) -> OperationResult:
        """`execute` with options. A repeat with the same key gets the first call's result.

        A call that a rule holds waits `wait` seconds for a person, by default the rest of its
        timeout, and then raises `ApprovalPending`.
        """
        return run(self._session.call(operation, params, idempotency_key, timeout, wait))

    def wait_for(self, approval: str, wait: float | None = None) -> OperationResult:
        """The result of a held call. Raises `ApprovalPending` if `wait` seconds bring none."""
        return run(self._session.wait_for(approval, wait))

    def dry_run(self, operation: str, params: Mapping[str, Any] | None = None) -> Decision:
        """Has the daemon decide on a call, and send nothing."""
        return run(self._session.dry_run(operation, params))

    def get_status(self) -> VaultStatus:
        return run(self._session.status())

    def list_secrets(self) -> list[VaultEntry]:
        """The secrets behind your operations, without their values."""
        return run(self._session.secrets())

    def list_operations(self) -> list[str]:
        """The names of your operations."""
        return [operation.name for operation in self.describe_operations()]

    def describe_operations(self) -> list[Operation]:
        """Your operations, each with its schema and effect."""
        return run(self._session.operations())

    def delegate(self, allow: str | Iterable[str], ttl: int, task: str | None = None) -> Self:
        """A client with a new token, for those of your operations that match, for `ttl` seconds."""
        return self._with(run(self._session.delegate(allow, ttl, task)))

    def revoke(self, token_id: str | None) -> None:
        """Ends a delegated token."""
        run(self._session.revoke(token_id))

    def resolve(self, placeholder: str, origin: str | None = None) -> str:
        """A secret's raw value, for a trusted backend's token. Never offer this to a model."""
        return run(self._session.resolve(placeholder, origin))

    def close(self) -> None:
        """Closes idle connections. A later call opens a new one."""
        self._session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class AsyncVaultClient(_Client):
    """`VaultClient` for asyncio. It is tied to no event loop.

    A call that is cancelled may still take effect.
    """

    async def execute(self, operation: str | None = None, /, **params: Any) -> OperationResult:
        """Calls an operation. Every keyword is one of its arguments, whatever its name."""
        return await run_async(self._session.call(_named(operation, params), params))

    async def call(
        self,
        operation: str,
        params: Mapping[str, Any] | None = None,
        *,
        idempotency_key: str | None = None,
        timeout: float | None = None,
        wait: float | None = None,
    ) -> OperationResult:
        """`execute` with options. A repeat with the same key gets the first call's result.

        A call that a rule holds waits `wait` seconds for a person, by default the rest of its
        timeout, and then raises `ApprovalPending`.
        """
        steps = self._session.call(operation, params, idempotency_key, timeout, wait)
        return await run_async(steps)

    async def wait_for(self, approval: str, wait: float | None = None) -> OperationResult:
        """The result of a held call. Raises `ApprovalPending` if `wait` seconds bring none."""
        return await run_async(self._session.wait_for(approval, wait))

    async def dry_run(self, operation: str, params: Mapping[str, Any] | None = None) -> Decision:
        """Has the daemon decide on a call, and send nothing."""
        return await run_async(self._session.dry_run(operation, params))

    async def get_status(self) -> VaultStatus:
        return await run_async(self._session.status())

    async def list_secrets(self) -> list[VaultEntry]:
        """The secrets behind your operations, without their values."""
        return await run_async(self._session.secrets())

    async def list_operations(self) -> list[str]:
        """The names of your operations."""
        return [operation.name for operation in await self.describe_operations()]

    async def describe_operations(self) -> list[Operation]:
        """Your operations, each with its schema and effect."""
        return await run_async(self._session.operations())

    async def delegate(self, allow: str | Iterable[str], ttl: int, task: str | None = None) -> Self:
        """A client with a new token, for those of your operations that match, for `ttl` seconds."""
        return self._with(await run_async(self._session.delegate(allow, ttl, task)))

    async def revoke(self, token_id: str | None) -> None:
        """Ends a delegated token."""
        await run_async(self._session.revoke(token_id))

    async def resolve(self, placeholder: str, origin: str | None = None) -> str:
        """A secret's raw value, for a trusted backend's token. Never offer this to a model."""
        return await run_async(self._session.resolve(placeholder, origin))

    async def aclose(self) -> None:
        """Closes idle connections. A later call opens a new one."""
        self._session.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()


def _named(operation: str | None, params: dict[str, Any]) -> object:
    """`execute(operation="x")` names the operation, and `execute("x", operation=1)` an argument."""
    return params.pop("operation", None) if operation is None else operation
