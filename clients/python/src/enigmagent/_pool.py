"""Keeps connections alive, and decides when a request may be sent again."""

import os
import ssl
import time
import weakref
from collections import deque

from ._address import Address
from ._dial import dial
from ._http import Connection, Malformed, Request, Response
from ._steps import Steps
from .errors import VaultError

_MAX_IDLE = 128
# Well inside the daemon's default of 75 s, so that it does not close one just as we write to it.
_IDLE_SECONDS = 30

# A connection, the process that may use it, and until when.
_Idle = deque[tuple[Connection, int, float]]


class Pool:
    """A deque's `append` and `pop` are atomic, so there is no lock for a fork to leave held."""

    def __init__(self, addresses: list[Address], tls: ssl.SSLContext | None) -> None:
        self.addresses = addresses
        self._tls = tls
        self._idle: _Idle = deque()
        weakref.finalize(self, _close_all, self._idle)

    def close(self) -> None:
        _close_all(self._idle)

    def send(self, request: Request, timeout: float, *, is_safe: bool) -> Steps[Response]:
        """`is_safe` says that the request has no effect, so that it can be repeated."""
        deadline = time.monotonic() + timeout
        reused = self._take()
        while True:
            connection = reused or Connection(
                *(yield from dial(self.addresses, self._tls, deadline))
            )
            is_reusable = False
            try:
                response = yield from connection.exchange(request, deadline)
                # After a refusal the daemon may close without notice, if it left the body unread.
                is_reusable = response.keeps_alive and response.status < 300
                return response
            except TimeoutError:
                code, message = "timeout", f"the daemon did not answer within {timeout:g} s"
            except OSError:
                if reused and (is_safe or not connection.has_sent):
                    reused = None
                    continue
                code, message = "connection_lost", "the connection closed before the answer came"
            except Malformed:
                code, message = "invalid_response", "the answer is not the daemon's HTTP"
            finally:
                if is_reusable and len(self._idle) < _MAX_IDLE:
                    self._idle.append((connection, os.getpid(), time.monotonic() + _IDLE_SECONDS))
                else:
                    connection.close()
            raise VaultError(code, message, sent=connection.has_sent and not is_safe)

    def _take(self) -> Connection | None:
        while True:
            try:
                connection, process, expiry = self._idle.pop()
            except IndexError:
                return None
            # A child process must not even read from its parent's connection.
            if process == os.getpid() and time.monotonic() < expiry and connection.is_quiet():
                return connection
            connection.close()


def _close_all(idle: _Idle) -> None:
    try:
        while True:
            idle.pop()[0].close()
    except IndexError:
        pass
