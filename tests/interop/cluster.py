"""Hosts of a cluster, each of which reaches the database through a link that a test can break."""

import http.client
import json
import socket
import subprocess
import threading
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

from tests.interop import mock
from tests.interop.harness import PASSPHRASE, Installation, free_port, wait_until
from tests.interop.postgres import PASSWORD, Postgres

SERVICE = """
[services.api]
url = "URL"
allow_networks = ["127.0.0.1/32"]
headers = { Authorization = "Bearer {{KEY}}" }

[operations.ping]
service = "api"
request = "GET /ping"

[operations.ticket]
service = "api"
request = "GET /ticket"
untrusted = true
"""
WRITE = """
[operations.NAME]
service = "api"
request = "POST /NAME"
params.amount = { type = "integer", default = 1 }
params.note = { type = "string", default = "" }
returns = ["id"]
"""
MANIFEST = (
    SERVICE
    + "".join(WRITE.replace("NAME", name) for name in ("pay", "post", "refund"))
    + """
[operations.upload]
service = "api"
request = "POST /upload"
passthrough = true

[[limits]]
name = "daily"
operations = ["pay"]
sum = "params.amount"
max = 100
per = "1d"

[[rules]]
name = "a person decides"
operations = ["refund", "upload"]
verdict = "ask"
"""
)


class Link:
    """Copies bytes to a port. It can cut its connections, refuse new ones, or go silent."""

    def __init__(self, target: int) -> None:
        self.target, self.port, self.is_refusing = target, free_port(), False
        self.listener = socket.create_server(("127.0.0.1", self.port))
        self.sockets: list[socket.socket] = []
        self.flowing = threading.Event()
        self.flowing.set()
        # So many more commits go through, and their connection is cut before the answer.
        self.commits_to_lose = 0
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self) -> None:
        with suppress(OSError):
            while near := self.listener.accept()[0]:
                try:
                    far = socket.create_connection(("127.0.0.1", self.target))
                except OSError:
                    near.close()
                    continue
                self.sockets += [near, far]
                for ends in ((near, far), (far, near)):
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self.copy, args=ends, daemon=True).start()

    def copy(self, source: socket.socket, sink: socket.socket) -> None:
        with suppress(OSError), source:
            while not self.is_refusing and (data := source.recv(1 << 16)):
                self.flowing.wait()
                if self.commits_to_lose and b"INSERT 0 " in data:
                    while b"COMMIT" not in data and (more := source.recv(1 << 16)):
                        data += more
                    self.commits_to_lose -= 1
                    break
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    def cut(self) -> None:
        sockets, self.sockets = self.sockets, []
        for end in sockets:
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.flowing.set()
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()
        self.cut()


class Host(Installation):
    link: Link
    process: subprocess.Popen[bytes] | None = None

    def start(self, arguments: str = "serve", **variables: str) -> None:
        with (self.home / "daemon.log").open("ab") as log:
            command = [str(self.program), *arguments.split()]
            self.process = subprocess.Popen(command, stderr=log, env=self.env | variables)
        wait_until(lambda: self.request("GET /health")[0] != 0, "the daemon answers")

    def stop(self, kills: bool = False) -> None:
        if process := self.process:
            process.kill() if kills else process.terminate()
            assert process.wait(60) == 0 or kills, self.log()
        self.process = None

    def log(self) -> str:
        return (self.home / "daemon.log").read_text()

    def json(self, arguments: str) -> Any:
        return json.loads(self.cli(f"{arguments} --json"))

    def request(
        self, route: str, token: str = "", body: object = None, key: str = ""
    ) -> tuple[int, Any]:
        """The status is 0 if there was no answer."""
        method, path = route.split()
        headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
        headers |= {"Idempotency-Key": key} if key else {}
        text = None if body is None else json.dumps(body)
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)) as client:
            try:
                client.request(method, path, text, headers)
                response = client.getresponse()
                return response.status, json.loads(response.read() or "null")
            except (OSError, http.client.HTTPException):
                return 0, None

    def call(self, token: str, name: str, key: str = "", **arguments: object) -> tuple[int, Any]:
        return self.request(f"POST /operations/{name}", token, arguments, key)

    def status(self, token: str, name: str, **arguments: Any) -> int:
        return self.call(token, name, **arguments)[0]

    def once_back(self, token: str, name: str, **arguments: Any) -> int:
        """The first status that does not say to try again."""
        deadline = time.monotonic() + 60
        while (status := self.status(token, name, **arguments)) == 503:
            assert time.monotonic() < deadline, self.log()
            time.sleep(0.02)
        return status

    def hold(self, token: str, **arguments: Any) -> str:
        status, answer = self.call(token, "refund", **arguments)
        assert status == 202, answer
        return str(answer["approval"])

    def waiting(self) -> list[str]:
        return [held["id"] for held in self.json("approvals list")]


class Cluster:
    """It begins as one host that has yet to make a cluster, with the agent whose token it has."""

    def __init__(self, program: Path, folder: Path, postgres: Postgres, stack: ExitStack) -> None:
        self.program, self.folder, self.postgres, self.stack = program, folder, postgres, stack
        self.database = postgres.new_database()
        self.api = stack.enter_context(mock.serving(None))
        self.api.answer = lambda request: request.reply_json({"id": 1})
        self.hosts: list[Host] = []
        self.first = self.new_host("init")
        self.first.cli("secret set KEY --domain 127.0.0.1", mock.KEY)
        self.token = self.first.cli("agent add bot --allow *")

    def new_host(self, first_command: str) -> Host:
        link = self.stack.enter_context(closing(Link(self.postgres.port)))
        home = self.folder / f"host{len(self.hosts)}"
        command = first_command.replace("URL", self.postgres.url(self.database, link.port))
        host = Host(self.program, home, command, {"PGPASSWORD": PASSWORD})
        host.link = link
        host.use_machine_key(home.with_suffix(".key"))
        self.set_manifest(host)
        self.stack.callback(host.stop, kills=True)
        self.hosts.append(host)
        return host

    def set_manifest(self, host: Host, text: str = MANIFEST) -> None:
        host.manifest(text.replace("URL", self.api.url))

    def creation(self) -> tuple[list[str], dict[str, str]]:
        """The command that makes the cluster, and its environment."""
        url = self.postgres.url(self.database, self.first.link.port)
        secrets = {"PGPASSWORD": PASSWORD, "ENIGMAGENT_PASS": PASSPHRASE}
        return [str(self.program), "cluster", "create", url], self.first.env | secrets

    def create(self) -> None:
        command, env = self.creation()
        done = subprocess.run(command, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr

    def join(self) -> Host:
        return self.new_host("cluster join URL")

    def start(self, count: int, manifest: str = MANIFEST) -> list[Host]:
        self.create()
        for host in [self.first] + [self.join() for _ in range(count - 1)]:
            self.set_manifest(host, manifest)
            host.start()
        return self.hosts

    def sent(self, line: str) -> list[Any]:
        """The bodies of those requests, by the API's own record."""
        return [json.loads(it.body or "{}") for it in self.api.received if it.line == line]

    def sql(self, text: str) -> str:
        return self.postgres.sql(self.database, text)
