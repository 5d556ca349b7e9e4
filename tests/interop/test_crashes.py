"""Every kind of write, interrupted in every way. The vault is then old or new, and works."""

import collections
import http.client
import itertools
import json
import os
import random
import re
import shutil
import subprocess
import threading
import time
from contextlib import suppress

import pytest

from tests.interop.harness import PASSPHRASE, ROOT, free_port, run, server

NODE = ROOT / "tests/frozen/node"

WRITES = [
    "secret set NEW --domain example.com",
    "secret set OLD",
    "secret rm OLD",
    "secret rename OLD OTHER",
    "secret bind OLD --domain example.org",
    "secret rollback OLD",
    "secret import values.env",
    "agent add new --allow x",
    "agent rm old",
    "agent rotate old",
    "agent grant old y",
    "vault machine-key add --key-file other.key --passphrase-file pass",
    "vault passwd --new-passphrase-file node.pass",
    "vault restore copy.json --passphrase-file pass",
    "vault recover",
    f"vault import {NODE}/v1-no-check.json --username open-no-check"
    " --source-passphrase-file node.pass",
]


class Home:
    """A small installation that can be put back as it was. A key file spares each step Argon2."""

    def __init__(self, program, folder):
        self.program, self.folder, self.saved = program, folder / "home", folder / "saved"
        self.folder.mkdir()
        node = json.loads((NODE / "expected.json").read_text())["v1-no-check.json"]["password"]
        files = {"pass": PASSPHRASE, "node.pass": node, "values.env": "A=1\nB=2\n"}
        for name, text in {**files, "other.key": "k" * 64}.items():
            (self.folder / name).write_text(text)
        self.ok("init --passphrase-file pass")
        self.ok("secret set OLD --domain example.com", "first")
        self.ok("vault backup copy.json")
        self.ok("secret set OLD", "second")
        self.token = self.ok("agent add old --allow x --deposit CI_=example.com").strip()
        self.issued = json.loads(self.ok("agent list --json"))[0]["issued"]
        self.salt = self.header()["slots"][0]["argon2id"]["salt"]
        shutil.copytree(self.folder, self.saved)

    def options(self):
        variables = {"ENIGMAGENT_HOME": str(self.folder), "ENIGMAGENT_KEY_FILE": "machine.key"}
        return {"cwd": self.folder, "env": variables}

    def run(self, arguments, stdin="value", prefix=()):
        command = [*prefix, self.program, *arguments.split()]
        return subprocess.run(
            command, input=stdin, capture_output=True, text=True, **self.options()
        )

    def ok(self, arguments, stdin="value"):
        done = self.run(arguments, stdin)
        assert done.returncode == 0, (arguments, done.stderr)
        return done.stdout

    def header(self):
        return json.loads((self.folder / "vault/vault.json").read_text())

    def reset(self, write=""):
        for entry in self.folder.iterdir():
            shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
        shutil.copytree(self.saved, self.folder, dirs_exist_ok=True)
        if "recover" in write:
            shutil.copy(self.folder / "vault/vault.json.bak", self.folder / "vault/vault.json")

    def state(self):
        """What the vault holds, and the options that open it."""
        for opener in ("", "--key-file other.key", "--passphrase-file pass"):
            listed = self.run(f"secret list --json {opener}")
            if "vault_rolled_back" in listed.stderr:
                return "rolled back", None
            if listed.returncode == 0:
                break
        else:
            pytest.fail(listed.stderr)
        secrets = [(s["name"], s["fingerprint"], s["domains"]) for s in json.loads(listed.stdout)]
        agents = json.loads(self.ok(f"agent list --json {opener}"))
        agents = [(a["name"], a["allow"], a["issued"] == self.issued) for a in agents]
        has_new_slot = self.header()["slots"][0]["argon2id"]["salt"] != self.salt
        return repr((secrets, agents, has_new_slot, "other" in opener)), opener

    def rehearse(self, write):
        """The states before and after a write that nothing disturbs, and how long it takes."""
        self.reset(write)
        old, _ = self.state()
        started = time.monotonic()
        self.ok(write)
        seconds = time.monotonic() - started
        new, _ = self.state()
        assert old != new
        return {old: "old", new: "new"}, seconds

    def survives(self, write, states):
        """Checks the installation after a disturbed write. Returns which state it is in."""
        state, opener = self.state()
        assert state in states, write
        if opener is None:
            self.ok(write)
        self.ok(f"secret set NEXT {opener or ''}")
        self.ok(f"audit verify {opener or ''}")
        return states[state]


@pytest.fixture
def home(program, tmp_path):
    return Home(program, tmp_path)


def test_kill_9_at_500_random_moments(home):
    chance, seen = random.Random(7), collections.Counter()
    rehearsed = {write: home.rehearse(write) for write in WRITES}
    for write in itertools.islice(itertools.cycle(WRITES), 5000):
        if seen["killed", "old"] + seen["killed", "new"] == 500:
            break
        states, seconds = rehearsed[write]
        home.reset(write)
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        command = [home.program, *write.split()]
        process = subprocess.Popen(command, stdin=subprocess.PIPE, **quiet, **home.options())
        # A command that reads no input may have ended already.
        with suppress(BrokenPipeError), process.stdin:
            process.stdin.write(b"value")
        # The files are written in the last milliseconds, after any key derivation.
        time.sleep(chance.uniform(max(0, seconds - 0.02), seconds))
        process.kill()
        outcome = "killed" if process.wait() else "finished"
        state = home.survives(write, states)
        seen[outcome, state] += 1
        # The load on the machine changes, so the aim follows the moment of the write.
        step = 0.9 if outcome == "finished" else 1.03 if state == "old" else 1
        rehearsed[write] = states, seconds * step
    print(dict(seen))
    assert seen["finished", "old"] == 0
    assert seen["killed", "old"] + seen["killed", "new"] == 500
    assert seen["killed", "old"] > 0 and seen["killed", "new"] > 0


@pytest.mark.parametrize(
    "calls, fault",
    [
        ("renameat", "signal=KILL"),
        ("fsync", "signal=KILL"),
        ("fsync", "error=EIO"),
        ("fdatasync", "error=EIO"),
        ("write", "error=ENOSPC"),
    ],
)
def test_a_fault_at_each_system_call_of_each_write(home, tmp_path, calls, fault):
    trace, faults = tmp_path / "trace", 0
    strace = [shutil.which("strace"), "-o", trace, "-e", f"trace={calls}"]
    for write in WRITES:
        states, _ = home.rehearse(write)
        home.reset(write)
        home.run(write, prefix=strace)
        # Writes to the standard streams come last, and are no part of storing anything.
        count = len(re.findall(rf"^{calls}\((?![12],)", trace.read_text(), re.MULTILINE))
        for number in range(1, count + 1):
            home.reset(write)
            done = home.run(write, prefix=[*strace, "-e", f"inject={calls}:{fault}:when={number}"])
            state = home.survives(write, states)
            assert done.returncode != 0 or state == "new", (write, number)
            faults += 1
    print(faults, "faults")
    assert faults >= len(WRITES)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can mount a small disk")
def test_a_disk_that_is_really_full(home):
    run(["mount", "-t", "tmpfs", "-o", "size=256k,mode=700", "tmpfs", home.folder])
    try:
        for write, room in itertools.product(WRITES, (0, 4096, 8192)):
            states, _ = home.rehearse(write)
            home.reset(write)
            filler = home.folder / "filler"
            filler.write_bytes(bytes(shutil.disk_usage(home.folder).free - room))
            done = home.run(write)
            filler.unlink()
            state = home.survives(write, states)
            assert done.returncode != 0 or state == "new", write
            assert room > 0 or state == "old", write
    finally:
        run(["umount", home.folder])


def test_kill_9_of_the_daemon_loses_no_deposit_that_it_acknowledged(home, tmp_path):
    chance, port, acknowledged = random.Random(7), free_port(), []
    (home.folder / "enigmagent.toml").write_text(f'[listen]\ntcp = "127.0.0.1:{port}"')
    numbers, under_way = itertools.count(), threading.Event()

    def deposit():
        for number in itertools.islice(numbers, 16):
            body = json.dumps({"name": f"CI_{number}", "value": "value"})
            client = http.client.HTTPConnection("127.0.0.1", port)
            try:
                client.request("POST", "/secrets", body, {"Authorization": f"Bearer {home.token}"})
                if client.getresponse().status == 200:
                    acknowledged.append(f"CI_{number}")
                    under_way.set()
            except (OSError, http.client.HTTPException):
                return

    for _ in range(60):
        with server([home.program, "serve"], port, tmp_path / "log", **home.options()) as daemon:
            under_way.clear()
            depositor = threading.Thread(target=deposit)
            depositor.start()
            assert under_way.wait(60)
            time.sleep(chance.uniform(0, 0.05))
            daemon.kill()
            depositor.join()
        stored = {secret["name"] for secret in json.loads(home.ok("secret list --json"))}
        assert stored >= set(acknowledged)
    home.ok("audit verify")
