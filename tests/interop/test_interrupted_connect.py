"""`connect` and `tools accept`, killed at each step. The same command again finishes the work."""

import itertools
import json
import shutil
import subprocess
from contextlib import ExitStack

import pytest

from tests.interop import mock
from tests.interop.test_remote_mcp import Notes

STEPS = ["fsync", "renameat,renameat2", "connect"]
DESCRIPTION = {
    "openapi": "3.0.0",
    "servers": [{"url": "https://shop.example"}],
    "components": {"securitySchemes": {"key": {"type": "http", "scheme": "bearer"}}},
    "security": [{"key": []}],
    "paths": {"/pets": {"get": {"operationId": "pets"}}},
}


class Killable:
    """An installation that can be put back as it was. A key file spares each step Argon2."""

    def __init__(self, installation, is_served):
        self.installation, self.is_served = installation, is_served
        self.home, self.saved = installation.home, installation.home.with_name("saved")
        key = self.home / "machine.key"
        installation.cli(f"vault machine-key add --key-file {key}")
        installation.env = {"ENIGMAGENT_HOME": str(self.home), "ENIGMAGENT_KEY_FILE": str(key)}
        shutil.copytree(self.home, self.saved, ignore=shutil.ignore_patterns("*.sock"))

    def reset(self):
        shutil.rmtree(self.home)
        shutil.copytree(self.saved, self.home)
        running = ExitStack()
        if self.is_served:
            running.enter_context(self.installation.serve())
        return running

    def state(self):
        cli = self.installation.cli
        secrets = json.loads(cli("secret list --json"))
        return {
            "files": {file.name: file.read_text() for file in (self.home / "conf.d").iterdir()},
            "secrets": [(one["name"], one["fingerprint"], one["domains"]) for one in secrets],
            "agents": [(one["name"], one["allow"]) for one in json.loads(cli("agent list --json"))],
            "not reloaded": cli("reload") if self.is_served else "",
        }

    def is_killed(self, command, calls, number):
        strace = [shutil.which("strace"), "-o", self.saved.with_name("trace")]
        strace += ["-e", f"inject={calls}:signal=KILL:when={number}"]
        done = subprocess.run(
            [*strace, self.installation.program, *command.split()],
            input=mock.KEY,
            env=self.installation.env,
            capture_output=True,
            text=True,
        )
        assert done.returncode in (0, -9), done.stderr
        return done.returncode != 0

    def finishes_after_each_kill(self, command, also=lambda: None):
        with self.reset():
            self.installation.cli(command, mock.KEY)
            finished = self.state()
        kills = 0
        for calls in STEPS:
            for number in itertools.count(1):
                with self.reset():
                    if not self.is_killed(command, calls, number):
                        break
                    self.installation.cli("check")
                    self.installation.cli(command, mock.KEY)
                    assert self.state() == finished, (calls, number)
                    also()
                    kills += 1
        print(kills, "kills")
        assert kills >= 5


@pytest.mark.parametrize("is_served", [False, True])
def test_a_killed_connect_is_finished_by_the_next(installation, certificates, is_served):
    def keeps_the_replaced_secret():
        installation.cli("secret rollback GITEA_TOKEN")
        assert installation.cli("secret reveal GITEA_TOKEN --allow-raw-output") == "the old one"

    installation.manifest("")
    installation.cli("secret set GITEA_TOKEN --domain git.example.com", "the old one")
    installation.cli("agent add other --allow slack_*")
    Killable(installation, is_served).finishes_after_each_kill(
        "connect gitea --url https://git.example.com --repository acme/widgets "
        f"--ca-file {certificates.ca} --replace-secret --no-probe",
        keeps_the_replaced_secret,
    )


def test_a_killed_import_of_a_description_is_finished_by_the_next(installation, tmp_path):
    installation.manifest("")
    (tmp_path / "shop.json").write_text(json.dumps(DESCRIPTION))
    command = f"connect --openapi {tmp_path}/shop.json --all"
    Killable(installation, is_served=False).finishes_after_each_kill(command)


def test_a_killed_accept_is_finished_by_the_next(installation, certificates):
    notes = Notes(installation, certificates, "2026")
    with notes.running():
        notes.connect()
        file = installation.home / "conf.d/notes.toml"
        table = file.read_text().split("[operations.")[1]
        name, pin = table.split("]")[0], table.split('pinned = "')[1].split('"')[0]
        file.write_text(file.read_text().replace(pin, "none"))
        command = f"tools accept {name} {pin}"
        Killable(installation, is_served=True).finishes_after_each_kill(command)
