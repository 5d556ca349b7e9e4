"""One HTTP/1.1 connection. h11 writes and parses the messages, and this moves their bytes."""

import socket
import ssl
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

import h11

from ._steps import Steps, until
from ._token import Concealed

T = TypeVar("T")

_MAX_HEAD = 64 << 10
_MAX_BODY = 1 << 30
_NOT_READY = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


class Malformed(Exception):
    """The peer's answer is not HTTP."""


@dataclass(slots=True)
class Request:
    method: str
    target: str
    token: Concealed
    body: bytes = field(default=b"", repr=False)
    headers: dict[str, str] = field(default_factory=dict)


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
        self.has_sent = False
        """Whether any of the latest request may have left."""

    def close(self) -> None:
        self._stream.close()

    def is_quiet(self) -> bool:
        """False if the peer has closed, or has sent what nobody asked for."""
        try:
            self._stream.recv(1)
        except OSError as error:
            return isinstance(error, _NOT_READY)
        return False

    def exchange(self, request: Request, deadline: float) -> Steps[Response]:
        self.has_sent = False
        codec = _Codec()
        try:
            yield from self._send(_hiding_frames(codec.encode, request, self._host), deadline)
        except (ConnectionError, ssl.SSLError):
            # The daemon can refuse and close before it has read a long body. Its answer is there.
            if not self.has_sent:
                raise
        to_write = False
        while True:
            yield until(deadline, self._stream.fileno(), to_write=to_write)
            try:
                # More than one TLS record holds, so nothing stays where `poll` cannot see it.
                received = Concealed(self._stream.recv(64 << 10))
            except _NOT_READY as want:
                to_write = isinstance(want, ssl.SSLWantWriteError)
                continue
            if not received.reveal():
                raise ConnectionResetError
            if response := _hiding_frames(codec.decode, received):
                return response
            to_write = False

    def _send(self, message: Concealed, deadline: float) -> Steps[None]:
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


class _Codec:
    """The bytes of one request and its answer. Call its methods through `_hiding_frames`."""

    def __init__(self) -> None:
        self._http = h11.Connection(h11.CLIENT, _MAX_HEAD)
        self._status = 0
        self._headers: dict[str, str] = {}
        self._body = bytearray()

    def encode(self, request: Request, host: str) -> Concealed:
        headers = [
            ("Host", host),
            ("Authorization", f"Bearer {request.token.reveal().decode()}"),
            ("Content-Type", "application/json"),
            ("Content-Length", str(len(request.body))),
            *request.headers.items(),
        ]
        pairs = [(name.encode(), value.encode()) for name, value in headers]
        head = h11.Request(method=request.method, target=request.target, headers=pairs)
        events = (head, h11.Data(request.body), h11.EndOfMessage())
        return Concealed(b"".join(self._http.send(event) or b"" for event in events))

    def decode(self, received: Concealed) -> Response | None:
        """None until the answer is whole."""
        self._http.receive_data(received.reveal())
        while (event := self._http.next_event()) is not h11.NEED_DATA:
            if isinstance(event, h11.Response):
                self._status = event.status_code
                self._headers = {k.decode(): v.decode("latin-1") for k, v in event.headers}
                if self._declared_length() > _MAX_BODY:
                    raise Malformed
            elif isinstance(event, h11.Data):
                self._body += event.data
                if len(self._body) > _MAX_BODY:
                    raise Malformed
            elif isinstance(event, h11.EndOfMessage):
                keeps_alive = self._http.our_state is h11.DONE and not self._http.trailing_data[0]
                body = Concealed(bytes(self._body))
                return Response(self._status, self._headers, body, keeps_alive)
        return None

    def _declared_length(self) -> int:
        """0 for chunks. An answer that only a closed connection ends could be cut unnoticed."""
        if "transfer-encoding" in self._headers or self._status in (204, 304):
            return 0
        if "content-length" not in self._headers:
            raise Malformed
        return int(self._headers["content-length"])


def _hiding_frames(work: Callable[..., T], *arguments: object) -> T:
    """h11's variables and errors hold tokens as plain text, so no traceback may lead to them."""
    try:
        return work(*arguments)
    except h11.ProtocolError:
        failure: BaseException = Malformed()
    except BaseException as error:  # Such as KeyboardInterrupt.
        failure = error.with_traceback(None)
        failure.__context__ = None
    raise failure
