"""Other people's programs under `enigmagent run`, in a network that has nothing but loopback.

The daemon has a hosts file of its own, which gives the names of hosted services to a mock. So the
presets are tested as they are shipped.
"""

import ctypes
import json
import os
import re
import shutil
import subprocess
from contextlib import contextmanager

import pytest

from tests.interop import mock
from tests.interop.harness import run, wait_until
from tests.interop.venvs import TOOLS

CLONE_NEWNET = 0x40000000
WITH_HOSTS = ["unshare", "--mount", "sh", "-ec", 'mount --bind "$0" /etc/hosts; exec "$@"']
# So few that any probing which counted would have the agent suspended.
SUSPEND = '[suspend]\ndenials = 2\nwithin = "10m"\n'
OPEN = """
[services.{name}]
url = "https://{host}"
headers.{header} = "{{{{KEY}}}}"
open = "read"
allow_networks = ["127.0.0.1/32"]
ca_file = "ca.pem"
"""


@contextmanager
def private_network(of=None):
    """Moves this thread to a new one, or to that `of` a process. What it starts is there too."""
    if os.geteuid() != 0:
        pytest.skip("making a network namespace needs root")
    libc = ctypes.CDLL(None, use_errno=True)
    with open("/proc/thread-self/ns/net") as outer:
        if of is None:
            assert libc.unshare(CLONE_NEWNET) == 0, os.strerror(ctypes.get_errno())
        else:
            with open(f"/proc/{of}/ns/net") as inner:
                assert libc.setns(inner.fileno(), CLONE_NEWNET) == 0
        try:
            run(["ip", "link", "set", "lo", "up"])
            yield
        finally:
            assert libc.setns(outer.fileno(), CLONE_NEWNET) == 0, os.strerror(ctypes.get_errno())


@contextmanager
def hosted(certificates, answers, address="127.0.0.1"):
    """The mock, on HTTPS's own port. `answers` has a function for each host."""
    with mock.serving(certificates, 443, address) as api:
        api.answer = lambda request: answers[request.headers["Host"]](request)
        yield api


class User:
    """Someone with a daemon, a home and a project, who starts agents with a launcher's token."""

    def __init__(self, installation, certificates, folder):
        self.installation, self.certificates = installation, certificates
        self.hosts, self.home, self.project = (folder / n for n in ("hosts", "user", "project"))
        self.home.mkdir()
        self.project.mkdir()
        self.hosts.write_text(f"127.0.0.1 localhost {' '.join(certificates.hosts)}\n")
        self.path = [TOOLS / "node/bin", "/usr/local/bin", "/usr/bin", "/bin"]
        self.flags = []
        self.variables = {"HOME": str(self.home), "LANG": "C.UTF-8"}

    @contextmanager
    def serving(self):
        self.installation.manifest(SUSPEND, has_port=False)
        # A running daemon can read files only from the folders that it knew at its start.
        shutil.copy(self.certificates.ca, self.installation.home)
        with self.installation.serve([*WITH_HOSTS, self.hosts]) as self.daemon:
            yield self

    def open_host(self, name, host, header):
        """Adds a service for reading, which takes the mock's key in that header."""
        self.installation.cli(f"secret set KEY --domain {host}", mock.KEY)
        service = OPEN.format(name=name, host=host, header=header)
        self.installation.manifest(SUSPEND + service, has_port=False)
        self.installation.cli("reload")

    def connect(self, arguments, secrets=mock.KEY):
        network = f"--allow-network 127.0.0.1 --ca-file {self.certificates.ca}"
        flags = "" if "--ca-file" in arguments else network
        self.installation.cli(f"connect {arguments} {flags}", secrets)

    def grant(self, globs, name="coder"):
        self.token = self.installation.cli(f"agent add {name} --launcher --allow {globs}")

    def env(self):
        path = ":".join(map(str, self.path))
        return self.installation.agent_env(self.token) | self.variables | {"PATH": path}

    def start(self, *command):
        return subprocess.Popen(
            [self.installation.program, "run", *self.flags, "--", *command],
            env=self.env(),
            cwd=self.project,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def run(self, *command, works=True):
        return finish(self.start(*command), works)

    def sh(self, script, works=True):
        return self.run("sh", "-ec", script, works=works)

    def decide(self, script, verdict="approve"):
        """Decides the script's one held call. Returns what the operator saw, and the output."""
        process, cli = self.start("sh", "-ec", script), self.installation.cli

        def held():
            return json.loads(cli("approvals list --json"))

        wait_until(lambda: held() or process.poll() is not None, "a call is held")
        assert process.poll() is None, process.stdout.read()
        (approval,) = held()
        shown = cli(f"approvals show {approval['id']}")
        cli(f"approvals {verdict} {approval['id']}")
        return shown, finish(process, works=verdict == "approve")

    def records(self, event):
        """From the audit log."""
        files = sorted(self.installation.home.glob("audit/*.jsonl"))
        lines = (line for file in files for line in file.read_text().splitlines())
        return [record for record in map(json.loads, lines) if record["event"] == event]

    def files_with(self, text):
        """Of all that the user and the agents have written."""
        files = [*self.home.rglob("*"), *self.project.rglob("*")]
        return [file for file in files if file.is_file() and text.encode() in file.read_bytes()]


def finish(process, works=True):
    """Returns the program's output and errors together, without the summary that `run` adds."""
    with process:
        try:
            output = process.communicate(timeout=2 * mock.PATIENCE)[0]
        finally:
            process.kill()
    assert (process.returncode == 0) == works, output
    return re.split(r"enigmagent: refused \d+ request", output)[0].strip()
