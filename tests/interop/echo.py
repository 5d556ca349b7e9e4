"""A daemon in front of an API that echoes its key, for the tests of the Python client."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY = "sk-echo-4f1d0c9b7a2e8d635b90"
SCRUBBED = "Bearer " + "*" * len(KEY)

MANIFEST = """
[services.echo]
url = "{url}"
allow_networks = ["127.0.0.1/32"]
headers = {{ Authorization = "Bearer {{{{ECHO_KEY}}}}" }}

[operations.note]
service = "echo"
description = "Leave a note"
request = "POST /note"
params.title = {{ type = "string", description = "What it is about" }}
params.count = {{ type = "integer", maximum = 10, optional = true }}
params.ratio = {{ type = "number", optional = true }}
params.colour = {{ enum = ["red", "blue"], optional = true }}
params.either = {{ anyOf = [{{ type = "boolean" }}, {{ enum = ["true"] }}], optional = true }}
params.labels = {{ type = "object", optional = true }}
returns = "body"

[operations.odd-names]
service = "echo"
request = "POST /odd"
returns = "body"
{odd_params}

[operations.odd_names]
service = "echo"
request = "POST /twin"
params.only = {{ type = "string" }}
returns = "body"

[operations.ping]
service = "echo"
request = "GET /ping"

# No listing or tool may show it.
[operations.odd_route]
service = "echo"
request = "GET /route"
passthrough = "only"

[operations.payroll]
service = "echo"
request = "POST /payroll"
"""

# Names that Python, pydantic or some framework has a use of its own for.
ODD = {
    name: f"value of {name}"
    for name in (
        "operation params self cls from model_config model_dump schema _x page.size dry-run "
        "args kwargs arguments config run_manager callbacks runtime ctx fc agent timeout type"
    ).split()
}


class Server(ThreadingHTTPServer):
    request_queue_size = 256

    @property
    def url(self):
        return f"http://127.0.0.1:{self.server_port}"

    def handle_error(self, request, address):
        """Tests hang up on purpose."""


class Handler(BaseHTTPRequestHandler):
    """Passes each request's JSON to `answer`, and sends back what that returns."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        answer = json.dumps(self.answer(json.loads(body or "null"))).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)

    do_GET = do_POST

    def log_message(self, *arguments):
        """The tests look at what was received."""


@contextmanager
def serving(handler):
    with Server(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@contextmanager
def echo_api():
    """`received` has each path and body. While `running` is cleared, answers are held back."""

    class Echo(Handler):
        def answer(self, body):
            assert self.headers["Authorization"] == f"Bearer {KEY}"
            api.received.append((self.path, body))
            api.running.wait(60)
            return {"key": self.headers["Authorization"], "got": body}

    with serving(Echo) as api:
        api.received, api.running = [], threading.Event()
        api.running.set()
        yield api


def set_up(installation, api, settings=""):
    """Returns the token of an agent that may do all but `payroll`. `settings` follow [listen]."""
    odd = "\n".join(f'params."{name}" = {{ type = "string" }}' for name in ODD)
    installation.manifest(settings + MANIFEST.format(url=api.url, odd_params=odd))
    installation.cli("secret set ECHO_KEY --domain 127.0.0.1", KEY)
    return installation.cli("agent add bot --allow note odd* ping")
