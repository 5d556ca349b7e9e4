"""A PostgreSQL server of our own on loopback. As a program, it runs a command beside one."""

import os
import pwd
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

from tests.interop.harness import Certificates, free_port, run, wait_until

PASSWORD = "the-database's p@ssword/4711"


def programs() -> Path:
    """Debian keeps the server's programs off the PATH."""
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    found = shutil.which("initdb") or (debian and debian[-1])
    if not found:
        raise SystemExit("PostgreSQL's server is missing; on Debian: apt-get install postgresql")
    return Path(found).resolve().parent


class Postgres:
    """It asks for a password, and flushes every commit."""

    def __init__(self, folder: Path, tls: Certificates | None = None) -> None:
        self.folder, self.data, self.port, self.names = (
            folder,
            folder / "data",
            free_port(),
            count(),
        )
        self.programs, self.settings = programs(), ["-c", "shared_buffers=32MB"]
        self.env = {"PGPASSWORD": PASSWORD, "PATH": os.environ["PATH"]}
        (folder / "password").write_text(PASSWORD)
        self.sockets = folder / "sockets"
        self.sockets.mkdir()
        self.sockets.chmod(0o755)
        if tls:
            for setting, path in (("ssl_cert_file", tls.cert), ("ssl_key_file", tls.key)):
                self.settings += ["-c", f"{setting}={shutil.copy(path, folder)}", "-c", "ssl=on"]
        # It refuses to run as root.
        self.owner: dict[str, Any] = {"cwd": folder}
        if os.getuid() == 0:
            nobody = pwd.getpwnam("nobody")
            self.owner |= {"user": nobody.pw_uid, "group": nobody.pw_gid}
            run(["chown", "-R", "nobody", folder])
        login = ["-U", "broker", "-A", "scram-sha-256", "--pwfile", "password", "--no-sync"]
        initdb = [str(self.programs / "initdb"), "-D", "data", "--locale=C", *login]
        subprocess.run(initdb, check=True, capture_output=True, **self.owner)
        self.start()

    def start(self) -> None:
        command = [
            str(self.programs / "postgres"),
            "-D",
            "data",
            "-k",
            str(self.sockets),
            "-h",
            "127.0.0.1",
        ]
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen(
                [*command, "-p", str(self.port), *self.settings],
                stdout=log,
                stderr=log,
                start_new_session=True,
                **self.owner,
            )
        ready = [str(self.programs / "pg_isready"), "-q", "-h", "127.0.0.1", "-p", str(self.port)]
        wait_until(lambda: subprocess.run(ready).returncode == 0, "PostgreSQL is ready")

    def stop(self) -> None:
        self.process.send_signal(signal.SIGINT)
        self.process.wait(60)

    def kill(self) -> None:
        """Every process of it at once, so that the next start has to recover."""
        self.process.send_signal(signal.SIGSTOP)
        pid = self.process.pid
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        for child in children:
            with suppress(ProcessLookupError):
                os.kill(int(child), signal.SIGKILL)
        self.process.kill()
        self.process.wait()
        wait_until(lambda: not any(map(is_alive, children)), "its processes have ended")
        (self.data / "postmaster.pid").unlink()

    def adopt(self, copy: Path) -> None:
        """Puts a copy of its files in their place, while it is stopped."""
        shutil.rmtree(self.data)
        copy.rename(self.data)
        run(["chown", "-R", str(self.folder.stat().st_uid), self.data])

    def url(self, database: str, port: int | None = None) -> str:
        return f"postgres://broker@127.0.0.1:{port or self.port}/{database}"

    def new_database(self) -> str:
        name = f"cluster{next(self.names)}"
        self.sql("postgres", f"CREATE DATABASE {name}")
        return name

    def sql(self, database: str, text: str) -> str:
        return self.client("psql", database, "-qAtX", "-vON_ERROR_STOP=1", stdin=text).strip()

    def client(self, program: str, database: str, *options: str, stdin: str = "") -> str:
        return run([self.programs / program, *options, self.url(database)], stdin, self.env)


def is_alive(pid: str) -> bool:
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    return False


@contextmanager
def running(tls: Certificates | None = None) -> Iterator[Postgres]:
    # Not pytest's folder, which only root can enter.
    with tempfile.TemporaryDirectory() as folder:
        server = Postgres(Path(folder), tls)
        try:
            yield server
        finally:
            server.stop()


if __name__ == "__main__":
    with running() as postgres:
        path = f"{os.environ['PATH']}:{postgres.programs}"
        named = {"ENIGMAGENT_TEST_POSTGRES": postgres.url(""), "PGPASSWORD": PASSWORD, "PATH": path}
        status = subprocess.run(sys.argv[1:], env=os.environ | named).returncode
    sys.exit(status)
