"""Starting the daemon and other servers on loopback, for the interop tests and the benchmarks."""

import json
import os
import random
import shutil
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
PASSPHRASE = "a passphrase for tests"
CLAIMS: list[socket.socket] = []

Command = Sequence[str | Path]


def run(command: Command, stdin: str = "", env: dict[str, str] | None = None) -> str:
    """Runs a command to its end, and returns its standard output."""
    done = subprocess.run(command, input=stdin, env=env, capture_output=True, text=True)
    if done.returncode != 0:
        raise RuntimeError(f"{command[0]} ended with {done.returncode}: {done.stdout}{done.stderr}")
    return done.stdout


def binary(profile: str) -> Path:
    """The path in ENIGMAGENT_TEST_PROGRAM, or else that of a build with this Cargo profile."""
    if named := os.environ.get("ENIGMAGENT_TEST_PROGRAM"):
        return Path(named).absolute()
    manifest = ROOT / "Cargo.toml"
    build = ["cargo", "build", "--locked", "--profile", profile, "--message-format=json"]
    messages = map(json.loads, run([*build, "--manifest-path", manifest]).splitlines())
    return next(Path(message["executable"]) for message in messages if message.get("executable"))


def free_port() -> int:
    """One that stays free: the kernel hands out higher ones, and other tests see the claim."""
    for port in random.SystemRandom().sample(range(10_000, 32_768), 100):
        claim = socket.socket(socket.AF_UNIX)
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            claim.bind(f"\0enigmagent-test-port-{port}")
            CLAIMS.append(claim)
            return port
        claim.close()
    raise RuntimeError("no port is free")


def is_listening(port: int | Path) -> bool:
    """A path is that of a Unix socket."""
    is_path = isinstance(port, Path)
    with socket.socket(socket.AF_UNIX if is_path else socket.AF_INET) as client:
        return client.connect_ex(str(port) if is_path else ("127.0.0.1", port)) == 0


def wait_until(holds: Callable[[], bool], what: str, seconds: float = 60) -> None:
    deadline = time.monotonic() + seconds
    while not holds():
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting until {what}")
        time.sleep(0.02)


def resident_megabytes(pid: int) -> float:
    """Resident memory now. The peak would show only the 64 MiB that unlocking uses briefly."""
    pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 1e6


@contextmanager
def server(
    command: Command, port: int | Path, log: Path, **options: Any
) -> Iterator[subprocess.Popen[bytes]]:
    """Runs a server for the length of the block, once it listens on the port."""
    with log.open("ab") as output:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, **options
        )
    try:
        wait_until(lambda: is_listening(port) or process.poll() is not None, f"{command[0]} runs")
        if process.poll() is not None:
            raise RuntimeError(f"{command[0]} ended at once: {log.read_text()}")
        yield process
    finally:
        process.terminate()
        process.wait(60)


@dataclass
class Certificates:
    """A new authority, and a certificate from it for localhost, 127.0.0.1 and `hosts`."""

    folder: Path
    hosts: Sequence[str] = ()

    def __post_init__(self) -> None:
        self.ca, self.cert, self.key = (self.folder / f"{n}.pem" for n in ("ca", "cert", "key"))
        new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2".split()
        ca_key = self.folder / "ca-key.pem"
        run([*new, "-subj", "/CN=test authority", "-keyout", ca_key, "-out", self.ca])
        names = "subjectAltName=DNS:localhost,IP:127.0.0.1"
        names += "".join(f",DNS:{host}" for host in self.hosts)
        leaf = ["-subj", "/CN=localhost", "-addext", "basicConstraints=CA:FALSE", "-addext", names]
        run([*new, *leaf, "-keyout", self.key, "-out", self.cert, "-CA", self.ca, "-CAkey", ca_key])
        self.ca.chmod(0o644)


@dataclass
class Installation:
    """An initialised enigmagent in one folder."""

    program: Path
    home: Path
    first_command: str = "init"
    variables: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.env = {"ENIGMAGENT_HOME": str(self.home), "ENIGMAGENT_PASS": PASSPHRASE}
        self.env |= self.variables
        self.port, self.socket = free_port(), self.home / "agent.sock"
        self.url, self.has_port = f"http://127.0.0.1:{self.port}", True
        self.cli(self.first_command)

    def cli(self, arguments: str, stdin: str = "") -> str:
        return run([self.program, *arguments.split()], stdin, self.env).strip()

    def use_machine_key(self, path: Path) -> None:
        """In place of the passphrase, which costs each command 0.1 s of Argon2."""
        self.cli(f"vault machine-key add --key-file {path}")
        self.env = {"ENIGMAGENT_HOME": str(self.home), "ENIGMAGENT_KEY_FILE": str(path)}

    def manifest(self, text: str, has_port: bool = True) -> None:
        self.has_port = has_port
        listen = f'[listen]\ntcp = "127.0.0.1:{self.port}"\n' if has_port else ""
        (self.home / "enigmagent.toml").write_text(listen + text)

    @contextmanager
    def serve(self, prefix: Command = ()) -> Iterator[subprocess.Popen[bytes]]:
        command = [*prefix, self.program, "serve"]
        door = self.port if self.has_port else self.socket
        # A program that is built to count its steps writes them as it ends, and a daemon can do
        # that only in its own folder.
        counts = os.environ.get("ENIGMAGENT_TEST_COUNTS")
        env = self.env | ({"LLVM_PROFILE_FILE": f"{self.home}/%p.profraw"} if counts else {})
        with server(command, door, self.home / "daemon.log", env=env) as process:
            # They are bound one after the other.
            for path in (self.socket, self.home / "admin.sock"):
                wait_until(partial(is_listening, path), f"{path.name} listens")
            yield process
        for file in self.home.glob("*.profraw") if counts else ():
            shutil.move(file, f"{counts}/{file.name}")

    def agent_env(self, token: str) -> dict[str, str]:
        """All the environment that an agent's command gets. It has no passphrase."""
        ours = {"ENIGMAGENT_HOME": str(self.home), "ENIGMAGENT_API_TOKEN": token}
        return {"PATH": os.environ["PATH"], **ours}

    def curl(self, token: str, operation: str, arguments: object) -> tuple[int, Any]:
        """Calls an operation as the README does. Returns the status and the parsed body."""
        url = f"localhost:{self.port}/operations/{operation}"
        options = ["-sS", "--noproxy", "*", "-w", "%{http_code}", "-d", "@-"]
        bearer = f"Authorization: Bearer {token}"
        output = run(["curl", *options, "-H", bearer, url], json.dumps(arguments))
        return int(output[-3:]), json.loads(output[:-3])
