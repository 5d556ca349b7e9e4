"""`state.db` under kills at each system call, and under a user of its own."""

import contextlib
import http.client
import itertools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.interop import mock
from tests.interop.harness import Installation, run, server

POLICY = """
[operations]
pay = { service = "api", request = "POST /pay", untrusted = true }

[[limits]]
operations = ["pay"]
max = 2
per = "1d"
"""


def pay(installation, token):
    client = http.client.HTTPConnection("127.0.0.1", installation.port, timeout=30)
    client.request("POST", "/operations/pay", "", {"Authorization": f"Bearer {token}"})
    return client.getresponse().status


@pytest.mark.parametrize("call", ["pwrite64", "fsync", "fdatasync"])
def test_a_kill_at_each_write_of_the_state_is_no_loss(installation, api, certificates, token, call):
    home, saved = installation.home, installation.home.with_name("saved")
    installation.manifest(mock.service("api", api.url, certificates) + POLICY + mock.NO_TAINT_RULE)
    api.answer = lambda request: request.reply_json({})
    installation.cli(f"vault machine-key add --key-file {home}/key")
    installation.env = {"ENIGMAGENT_HOME": str(home), "ENIGMAGENT_KEY_FILE": f"{home}/key"}
    shutil.copytree(home, saved)
    for number in itertools.count(1):
        shutil.rmtree(home)
        shutil.copytree(saved, home)
        api.received.clear()
        # With -D the daemon is our own child, and so it is the one that is told to stop.
        strace = [shutil.which("strace"), "-D", "-f", "-o", os.devnull, "-e", f"trace={call}"]
        command = [*strace, "-e", f"inject={call}:signal=KILL:when={number}"]
        command += [installation.program, "serve"]
        started = []
        with (
            contextlib.suppress(RuntimeError, OSError, http.client.HTTPException),
            server(command, installation.port, home / "log", env=installation.env) as daemon,
        ):
            started.append(daemon)
            pay(installation, token)
        with installation.serve():
            assert [pay(installation, token) for _ in range(3)][-1] == 429, number
        assert len(api.received) <= 2, number
        if started and started[0].returncode == 0:
            break
    assert number > 1


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")
def test_root_leaves_the_database_to_the_daemons_user(program):
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        home, trace = Path(folder) / "home", Path(folder) / "trace"
        home.mkdir()
        os.chown(home, 65534, 65534)
        installation = Installation(program, home)
        installation.cli(f"vault backup {folder}/first.json")
        for command in (f"vault backup {folder}/second.json", "vault recover"):
            strace = [shutil.which("strace"), "-o", trace, "-e", "trace=open,openat"]
            run([*strace, program, *command.split()], env=installation.env)
            assert "state.db" not in trace.read_text()
        assert (home / "state.db").stat().st_uid == 65534
        (home / "state.db").unlink()
        doctor = subprocess.run([program, "doctor"], env=installation.env, capture_output=True)
        assert b"state_lost" in doctor.stdout
