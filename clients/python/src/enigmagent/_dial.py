"""Opens a non-blocking socket to the first address that answers."""

import errno
import os
import socket
import ssl
import time
from pathlib import Path
from typing import Any

from ._address import Address, Port
from ._steps import Steps, until
from .errors import VaultError

# For each address, so that a silent one leaves time for the next.
_CONNECT_SECONDS = 10


def tls_context(ca_file: str | os.PathLike[str] | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        raise VaultError("invalid_configuration", f"cannot use {ca_file}: {error}") from None


def dial(
    addresses: list[Address], tls: ssl.SSLContext | None, deadline: float
) -> Steps[tuple[socket.socket, str]]:
    """Returns the socket, and the `Host` to name on it."""
    failures = []
    for address in addresses:
        try:
            if isinstance(address, Path):
                return (yield from _connect(socket.AF_UNIX, str(address), deadline)), "localhost"
            stream = yield from _connect_port(address, deadline)
            if address.has_tls:
                assert tls is not None
                stream = yield from _secure(stream, tls, address.host, deadline)
            return stream, address.authority
        except PermissionError:
            failures.append(f"{address} (permission denied; join the agents' group)")
        except OSError as error:
            failures.append(f"{address} ({error.strerror or error})")
    raise VaultError("server_unreachable", f"no daemon answers at {' or '.join(failures)}")


def _connect_port(port: Port, deadline: float) -> Steps[socket.socket]:
    found: list[tuple[socket.AddressFamily, Any]] = []
    failure = OSError("the name has no address")

    def look_up() -> None:
        nonlocal failure
        try:
            answers = socket.getaddrinfo(port.host, port.number, type=socket.SOCK_STREAM)
            found.extend((family, target) for family, _, _, _, target in answers)
        except (OSError, UnicodeError) as error:
            failure = OSError(str(error))

    if port.has_tls:
        yield look_up
    else:
        # Plain HTTP is for loopback alone, so no resolver gets a say in where it goes.
        for host in ("127.0.0.1", "::1") if port.host == "localhost" else (port.host,):
            found.append((socket.AF_INET6 if ":" in host else socket.AF_INET, (host, port.number)))
    for family, target in found:
        try:
            return (yield from _connect(family, target, deadline))
        except OSError as error:
            failure = error
    raise failure


def _connect(family: socket.AddressFamily, target: Any, deadline: float) -> Steps[socket.socket]:
    deadline = min(deadline, time.monotonic() + _CONNECT_SECONDS)
    stream = socket.socket(family)
    try:
        stream.setblocking(False)
        if family != socket.AF_UNIX:
            stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while True:
            code = stream.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR) or stream.connect_ex(
                target
            )
            if code in (0, errno.EISCONN):
                return stream
            if code in (errno.EINPROGRESS, errno.EALREADY):
                yield until(deadline, stream.fileno(), to_write=True)
            elif code == errno.EAGAIN:
                # A Unix socket's backlog is full, and nothing signals when it has room.
                yield until(deadline, None)
            else:
                raise OSError(code, os.strerror(code))
    except BaseException:
        stream.close()
        raise


def _secure(
    stream: socket.socket, tls: ssl.SSLContext, host: str, deadline: float
) -> Steps[socket.socket]:
    try:
        stream = tls.wrap_socket(stream, server_hostname=host, do_handshake_on_connect=False)
        while True:
            try:
                stream.do_handshake()
                return stream
            except (ssl.SSLWantReadError, ssl.SSLWantWriteError) as want:
                to_write = isinstance(want, ssl.SSLWantWriteError)
            yield until(deadline, stream.fileno(), to_write=to_write)
    except BaseException:
        stream.close()
        raise
