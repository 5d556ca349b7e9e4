"""An API on loopback that records each request, and answers as the test tells it."""

import json
import ssl
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.interop.harness import Certificates

KEY = "sk_test_4f9c1e7a0b2d86355ce1d0a97b42f6e8"
STARS = "*" * len(KEY)
# Only a test that is failing waits this long.
PATIENCE = 60
# For a test that writes after reading untrusted text, and is about something else.
NO_TAINT_RULE = '\n[taint]\nverdict = "allow"\n'


def service(name: str, url: str, tls: Certificates, header: str = "Authorization") -> str:
    """The manifest's table for a service on loopback that takes the secret KEY in a header."""
    value = "Bearer {{KEY}}" if header == "Authorization" else "{{KEY}}"
    return f"""
[services.{name}]
url = "{url}"
allow_networks = ["127.0.0.1/32"]
ca_file = "{tls.ca}"
headers = {{ {header} = "{value}" }}
"""


class Request(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: "Api"

    def do_GET(self) -> None:
        if self.headers.get("Transfer-Encoding") == "chunked":
            self.body = b"".join(self.chunks())
        else:
            self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.received.append(Received(self))
        self.server.answer(self)

    do_HEAD = do_POST = do_PUT = do_DELETE = do_GET

    def chunks(self) -> Iterator[bytes]:
        while size := int(self.rfile.readline(), 16):
            yield self.rfile.read(size + 2)[:-2]
        self.rfile.readline()

    def log_message(self, format: str, *args: object) -> None:
        """Says nothing: `Api.received` is the record."""

    def reply(self, status: int, headers: Mapping[str, str], body: bytes) -> None:
        self.begin(status, {**headers, "Content-Length": str(len(body))})
        if self.command != "HEAD":
            self.wfile.write(body)

    def reply_json(self, value: object, status: int = 200) -> None:
        self.reply(status, {"Content-Type": "application/json"}, json.dumps(value).encode())

    def stream(self, headers: Mapping[str, str], chunks: Iterable[bytes]) -> None:
        """Sends each chunk before it asks for the next."""
        self.begin(200, {**headers, "Transfer-Encoding": "chunked"})
        for chunk in filter(None, chunks):
            self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
        self.wfile.write(b"0\r\n\r\n")

    def begin(self, status: int, headers: Mapping[str, str]) -> None:
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()


class Received:
    """A copy, since one `Request` serves all the requests of a connection."""

    def __init__(self, request: Request) -> None:
        self.line = f"{request.command} {request.path}"
        self.headers, self.body = request.headers, request.body


def echo_the_key(request: Request) -> None:
    request.reply_json({"seen": request.headers["Authorization"]})


class Api(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, tls: Certificates | None, port: int = 0, host: str = "127.0.0.1") -> None:
        super().__init__((host, port), Request)
        self.url = f"{'https' if tls else 'http'}://{host}:{self.server_port}"
        self.received: list[Received] = []
        self.answer: Callable[[Request], None] = echo_the_key
        if tls:
            self.socket = server_context(tls).wrap_socket(
                self.socket, server_side=True, do_handshake_on_connect=False
            )


def server_context(tls: Certificates) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tls.cert, tls.key)
    return context


@contextmanager
def serving(tls: Certificates | None, port: int = 0, host: str = "127.0.0.1") -> Iterator[Api]:
    with Api(tls, port, host) as api:
        threading.Thread(target=api.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield api
        finally:
            api.shutdown()
