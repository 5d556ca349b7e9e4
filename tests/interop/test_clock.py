"""The system clock is moved under the daemon and the CLI, with libfaketime."""

import json
import time
from pathlib import Path

import pytest

from tests.interop import mock
from tests.interop.harness import run, wait_until

HOUR, YEAR = 3600, 365 * 86400

POLICY = """
[operations]
small = { service = "api", request = "GET /small" }
once = { service = "api", request = "POST /once" }
ask = { service = "api", request = "POST /ask" }
rate = { service = "api", request = "GET /rate" }
pay = { service = "api", request = "POST /pay" }

[[rules]]
operations = ["ask"]
verdict = "ask"

[[limits]]
operations = ["pay"]
max = 1
per = "30m"

[[limits]]
operations = ["rate"]
max = 1
per = "1s"

[audit]
keep = "30m"
"""


class Machine:
    """An installation whose every process sees the clock that the test sets."""

    def __init__(self, installation, api, token):
        self.installation, self.api, self.token, self.cli = (
            installation,
            api,
            token,
            installation.cli,
        )
        self.file = installation.home / "offset"  # The daemon confines itself to this folder.
        self.set(0)
        installation.env |= {
            "LD_PRELOAD": str(next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"))),
            "FAKETIME_TIMESTAMP_FILE": str(self.file),
            "FAKETIME_NO_CACHE": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
            "NO_FAKE_STAT": "1",
        }

    def set(self, seconds):
        self.file.with_suffix(".new").write_text(f"{seconds:+}")
        self.file.with_suffix(".new").replace(self.file)

    def move(self, seconds):
        """Returns once the running daemon has logged the step."""
        before = len(self.steps())
        self.set(seconds)
        wait_until(lambda: len(self.steps()) > before, "the step is logged")

    def steps(self):
        files = sorted((self.installation.home / "audit").glob("*.jsonl"))
        lines = [line for file in files for line in file.read_text().splitlines()]
        return [json.loads(line)["seconds"] for line in lines if '"clock_step"' in line]

    def post(self, path, body="", token=None, header="Accept: */*"):
        bearer = f"Authorization: Bearer {token or self.token}"
        options = ["-sS", "-w", "%{http_code}", "-d", body, "-H", bearer, "-H", header]
        output = run(["curl", *options, self.installation.url + path])
        return int(output[-3:]), json.loads(output[:-3])

    def status(self, operation, token=None):
        return self.post(f"/operations/{operation}", token=token)[0]

    def make_deadlines(self, seconds):
        """Returns the tokens that work for so long: an agent's, a child's and a lent one."""
        self.cli(f"secret set BRIEF --ttl {seconds}s", "value")
        lent = self.cli("agent add lent --allow none")
        self.cli(f"agent grant lent small --for {seconds}s")
        child = self.post("/tokens", json.dumps({"allow": ["*"], "ttl": seconds}))[1]["token"]
        return [self.cli(f"agent add brief --allow * --ttl {seconds}s"), child, lent]


@pytest.fixture
def machine(installation, api, certificates, token):
    installation.manifest(mock.service("api", api.url, certificates) + POLICY)
    api.answer = lambda request: request.reply_json({})
    return Machine(installation, api, token)


@pytest.mark.parametrize("step", [HOUR, YEAR, -HOUR])
@pytest.mark.parametrize("when", ["running", "at the start", "in a command"])
def test_a_clock_that_is_wrong_for_a_while_destroys_nothing(machine, step, when):
    serve, keyed = machine.installation.serve, {"header": "Idempotency-Key: a"}

    def while_it_is_wrong():
        assert machine.status("pay") == 429
        machine.status("rate")
        machine.cli("approvals list")
        time.sleep(2.2)  # Two rounds of the daemon's maintenance.

    with serve():
        tokens = machine.make_deadlines(1800)
        held = machine.post("/operations/ask", token=tokens[1])[1]["approval"]
        signed = machine.post("/operations/enigmagent_sign", '{"to":"bot","text":"a"}')[1]
        message = json.dumps({"message": signed["data"]["message"]})
        assert machine.post("/operations/enigmagent_verify", message)[0] == 200
        assert machine.status("pay") == machine.post("/operations/once", **keyed)[0] == 200
        if when == "running":
            machine.move(step)
            while_it_is_wrong()
            machine.move(0)
    if when != "running":
        machine.set(step)
        if when == "in a command":
            machine.cli("secret list")
        else:
            with serve():
                while_it_is_wrong()
        machine.set(0)

    with serve():
        sent = len(machine.api.received)
        status, refusal = machine.post("/operations/pay")
        assert status == 429 and refusal["retry_after"] <= 1802
        assert machine.post("/operations/once", **keyed)[0] == 200
        assert len(machine.api.received) == sent
        assert "before" in machine.post("/operations/enigmagent_verify", message)[1]["message"]
        assert [machine.status("small", token) for token in tokens] == [200] * 3
        wait_until(lambda: machine.status("rate") == 200, "the rate limit has room", 5)
        machine.cli(f"approvals approve {held}")
    assert machine.cli("secret reveal BRIEF --allow-raw-output") == "value"
    assert (machine.installation.home / "audit/000000000000001.jsonl").exists()
    assert machine.steps() == [step, -step]
    machine.cli("audit verify")


def test_what_has_expired_by_a_clock_that_is_ahead_is_refused(machine):
    """A paused virtual machine wakes like this."""
    with machine.installation.serve():
        tokens = machine.make_deadlines(1800)
        held = machine.post("/operations/ask")[1]["approval"]
        machine.move(48 * HOUR)
        assert [machine.status("small", token) for token in tokens] == [401, 401, 403]
        for command in (f"approvals approve {held}", "secret reveal BRIEF --allow-raw-output"):
            with pytest.raises(RuntimeError, match="nobody decided in time|no secret"):
                machine.cli(command)
        assert "stepped forward by 2d;" in (machine.installation.home / "daemon.log").read_text()
        machine.cli("clock accept")
        assert "BRIEF" not in machine.cli("secret list")
        assert machine.cli("approvals list --json") == "[]"


@pytest.mark.parametrize("made_at, then", [(0, -HOUR), (YEAR, 0)])
def test_a_step_back_prolongs_nothing(machine, made_at, then):
    with machine.installation.serve():
        if made_at:
            machine.move(made_at)
        tokens = machine.make_deadlines(8)
        machine.move(then)
        statuses = [401, 401, 403]
        wait_until(lambda: [machine.status("small", t) for t in tokens] == statuses, "they end", 15)
        wait_until(lambda: "BRIEF" not in machine.cli("secret list"), "it is wiped", 15)
    with machine.installation.serve():
        assert [machine.status("small", token) for token in tokens] == statuses
