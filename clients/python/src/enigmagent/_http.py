"""One HTTP/1.1 connection.

The daemon needs little of HTTP. Speaking that directly keeps the token out of a library's frames
and logs, and leaves no proxy, redirect or retry logic to switch off.
"""

import re
import socket
import ssl
from dataclasses import dataclass, field

from ._steps import Steps, until
from ._token import Concealed

_MAX_LINE = 64 << 10
_MAX_BODY = 1 << 30
_STATUS_LINE = re.compile(r"HTTP/1\.([01]) ([1-5][0-9][0-9])(?: |$)")
_NOT_READY = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


class Malformed(Exception):
    """The peer's answer is not HTTP."""


@dataclass(slots=True)
class Request:
    method: str
    target: str
    token: Concealed
    body: bytes = field(default=b"", repr=False)
    headers: str = ""
    """Further header lines, each with its line ending."""


@dataclass(slots=True)
class Response:
    status: int
    headers: dict[str, str]
    body: Concealed
    """It may hold a child's token or a raw value."""
    keeps_alive: bool


class Connection:
    def __init__(self, stream: socket.socket, host: str) -> None:
        self._stream = stream
        self._host = host
        self._buffer = bytearray()
        self.has_sent = False
        """Whether any of the latest request may have left."""

    def close(self) -> None:
        self._stream.close()

    def is_quiet(self) -> bool:
        """False if the peer has closed, or has sent what nobody asked for."""
        try:
            self._stream.recv(1)
        except _NOT_READY:
            return not self._buffer
        except OSError:
            pass
        return False

    def exchange(self, request: Request, deadline: float) -> Steps[Response]:
        self.has_sent = False
        try:
            yield from self._send(request, deadline)
        except (ConnectionError, ssl.SSLError):
            # The daemon can refuse and close before it has read a long body. Its answer is there.
            if not self.has_sent:
                raise
        yield until(deadline, self._stream.fileno())
        while (response := (yield from self._receive(deadline))).status < 200:
            pass
        return response

    def _send(self, request: Request, deadline: float) -> Steps[None]:
        head = (
            f"{request.method} {request.target} HTTP/1.1\r\nHost: {self._host}\r\n{request.headers}"
            f"Content-Type: application/json\r\nContent-Length: {len(request.body)}\r\n"
        ).encode()
        message = Concealed(
            b"%bAuthorization: Bearer %b\r\n\r\n%b" % (head, request.token.reveal(), request.body)
        )
        written = 0
        while written < len(message.reveal()):
            try:
                written += self._stream.send(memoryview(message.reveal())[written:])
                self.has_sent = True
                continue
            except _NOT_READY as want:
                # TLS reports nothing as written until all of it is.
                self.has_sent = True
                to_write = not isinstance(want, ssl.SSLWantReadError)
            yield until(deadline, self._stream.fileno(), to_write=to_write)

    def _receive(self, deadline: float) -> Steps[Response]:
        first, *lines = (yield from self._take_line(b"\r\n\r\n", deadline)).split("\r\n")
        if not (status_line := _STATUS_LINE.match(first)):
            raise Malformed
        status = int(status_line[2])
        headers = {}
        for line in lines:
            name, _, value = line.partition(":")
            headers[name.lower()] = value.strip()
        keeps_alive = status_line[1] == "1" and "close" not in headers.get("connection", "").lower()

        if status < 200 or status in (204, 304):
            body = Concealed()
        elif "transfer-encoding" in headers:  # A reverse proxy may have reframed the answer.
            body = yield from self._take_chunks(deadline)
        else:
            body = yield from self._take(_size(headers.get("content-length", ""), 10), deadline)
        return Response(status, headers, body, keeps_alive)

    def _take_chunks(self, deadline: float) -> Steps[Concealed]:
        chunks, total = [], 0
        while size := _size((yield from self._take_line(b"\r\n", deadline)).partition(";")[0], 16):
            total += size
            chunks.append((yield from self._take(size, deadline)))
            if (yield from self._take_line(b"\r\n", deadline)) or total > _MAX_BODY:
                raise Malformed
        while (yield from self._take_line(b"\r\n", deadline)):  # Trailers.
            pass
        return Concealed(b"".join(chunk.reveal() for chunk in chunks))

    def _take_line(self, ending: bytes, deadline: float) -> Steps[str]:
        while (length := self._buffer.find(ending)) < 0:
            if len(self._buffer) > _MAX_LINE:
                raise Malformed
            yield from self._fill(deadline)
        line = self._buffer[:length].decode("latin-1")
        del self._buffer[: length + len(ending)]
        return line

    def _take(self, size: int, deadline: float) -> Steps[Concealed]:
        while len(self._buffer) < size:
            yield from self._fill(deadline)
        taken = Concealed(bytes(memoryview(self._buffer)[:size]))
        del self._buffer[:size]
        return taken

    def _fill(self, deadline: float) -> Steps[None]:
        before = len(self._buffer)
        while True:
            try:
                self._buffer += self._stream.recv(64 << 10)
                break
            except _NOT_READY as want:
                to_write = isinstance(want, ssl.SSLWantWriteError)
            yield until(deadline, self._stream.fileno(), to_write=to_write)
        if len(self._buffer) == before:
            raise ConnectionResetError


def _size(digits: str, base: int) -> int:
    try:
        size = int(digits, base)
    except ValueError:
        raise Malformed from None
    if not 0 <= size <= _MAX_BODY:
        raise Malformed
    return size
