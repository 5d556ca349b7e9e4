"""The image and the compose example, under podman, with no network and nothing pulled."""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.interop.harness import PASSPHRASE, ROOT, run, wait_until
from tests.interop.machine import debian_tree
from tests.interop.postgres import PASSWORD

EXAMPLE = ROOT / "packaging/container"
KEY = "sk-the-key-that-the-api-knows"
MANIFEST = """
[services.api]
url = "http://127.0.0.1:8080"
allow_networks = ["127.0.0.1/32"]
headers = { Authorization = "Bearer {{API_KEY}}" }

[operations.whoami]
service = "api"
request = "GET /"
returns = ["known"]
"""
# The test's own limits, since podman's usual ones can be more than this process may grant.
SETTINGS = """
[containers]
default_ulimits = ["nofile=1024:1024", "nproc=1024:1024"]
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "file"
"""
OFFLINE = "services: {broker: {network_mode: none}}"


class Engine:
    """podman with a store of its own, and Docker's compose as its client."""

    def __init__(self, folder):
        self.folder, self.socket = folder, folder / "podman.sock"
        (folder / "containers.conf").write_text(SETTINGS)
        (folder / "offline.yaml").write_text(OFFLINE)
        shutil.copy(EXAMPLE / "compose.yaml", folder)
        self.env = {
            "PATH": os.environ["PATH"],
            "HOME": str(folder),
            "CONTAINERS_CONF": str(folder / "containers.conf"),
            "DOCKER_HOST": f"unix://{self.socket}",
        }
        places = [f"--{name}={folder / name}" for name in ("root", "runroot", "tmpdir")]
        # Else each podman mounts the store on itself, and two at once leave a mount behind.
        storage = ["--storage-driver=overlay", "--storage-opt=overlay.skip_mount_home=true"]
        self.command = ["podman", *places, *storage]

    def is_idle(self):
        """A container's monitor outlives it, and then starts a podman to clean up."""
        found = subprocess.run(["pgrep", "-f", f"{self.folder}/"], capture_output=True, check=False)
        return found.returncode == 1

    def podman(self, *arguments):
        return run([*self.command, *arguments], env=self.env).strip()

    def in_broker(self, arguments, stdin="", service="broker"):
        """Not `compose exec`, after which podman keeps a process for five minutes."""
        command = [*self.command, "exec", "-i", f"example-{service}-1", *arguments.split()]
        return run(command, stdin, self.env).strip()

    def compose(self, arguments, stdin="", **variables):
        files = ["-f", self.folder / "compose.yaml", "-f", self.folder / "offline.yaml"]
        command = ["docker-compose", "-p", "example", *files, *arguments.split()]
        return run(command, stdin, self.env | variables).strip()

    def build(self, tree, program):
        """The Debian tree stands in for the base, and our own build for the stage that compiles."""
        run(["tar", "-C", tree, "-cf", self.folder / "base.tar", "."])
        self.podman(
            "import", "--change=ENV=PATH=/usr/sbin:/usr/bin", self.folder / "base.tar", "base"
        )
        stage = self.folder / "stage"
        roots = "etc/ssl/certs/ca-certificates.crt"
        for source, place in ((program, "src/target/release/enigmagent"), (tree / roots, roots)):
            (stage / place).parent.mkdir(parents=True)
            shutil.copy(source, stage / place)
        offline = ["--pull=never", "--network=none", f"--build-context=build={stage}"]
        bases = ["--build-arg=BASE=localhost/base", "--build-arg=BUILDER=localhost/base"]
        self.podman(
            "build", *offline, *bases, "-f", EXAMPLE / "Containerfile", "-t", "enigmagent", ROOT
        )


@pytest.fixture
def engine(program):
    tree = debian_tree()
    # Not pytest's folder: podman wants short paths.
    with tempfile.TemporaryDirectory() as folder:
        engine = Engine(Path(folder))
        serve = [*engine.command, "system", "service", "--time=0", engine.env["DOCKER_HOST"]]
        with subprocess.Popen(serve, env=engine.env) as service:
            try:
                wait_until(engine.socket.exists, "podman listens")
                engine.build(tree, program)
                yield engine
            finally:
                service.terminate()
                service.wait(60)
                engine.podman("rm", "--all", "--force", "--time=0")
                wait_until(engine.is_idle, "podman's processes have ended")


def prepare(engine, manifest, *key_files):
    (engine.folder / "config/conf.d").mkdir(parents=True)
    (engine.folder / "config/enigmagent.toml").write_text(manifest)
    for key_file in (engine.folder / name for name in key_files):
        key_file.write_text(os.urandom(32).hex())
        key_file.chmod(0o400)
        os.chown(key_file, 3737, 3737)


def test_the_compose_example_of_a_cluster_shares_an_agent(engine, database_server):
    """No image is pulled, so the test's own server stands in for the service `database`."""
    prepare(engine, MANIFEST, "machine-1.key", "machine-2.key")
    shutil.copy(EXAMPLE / "compose.cluster.yaml", engine.folder / "compose.yaml")
    volume = f"{database_server.sockets}:/run/postgresql:ro"
    offline = dict.fromkeys(["broker-1", "broker-2"], {"network_mode": "none", "volumes": [volume]})
    (engine.folder / "offline.yaml").write_text(json.dumps({"services": offline}))
    url = f"postgres://broker@%2Frun%2Fpostgresql:{database_server.port}/postgres"
    for step in ("broker-1 init", f"broker-1 cluster create {url}", f"broker-2 cluster join {url}"):
        arguments = f"run --rm -T --no-deps -e PGPASSWORD {step} --passphrase-file /dev/stdin"
        engine.compose(arguments, PASSPHRASE, PGPASSWORD=PASSWORD)
    engine.compose("up -d --no-deps broker-1 broker-2")
    for service in offline:
        engine.in_broker("timeout 60 sh -s", "until enigmagent status; do sleep 0.1; done", service)

    token = engine.in_broker("enigmagent agent add bot --allow whoami", service="broker-1")
    call = f"ENIGMAGENT_API_TOKEN={token} enigmagent call"
    assert "whoami" in engine.in_broker("sh -s", call, "broker-2")
    status = json.loads(engine.in_broker("enigmagent cluster status --json", service="broker-2"))
    assert [(it["name"], it["is_serving"]) for it in status["hosts"]] == [
        (it, True) for it in offline
    ]


def test_the_compose_example_serves_an_agent_that_sees_only_the_socket(engine):
    prepare(engine, MANIFEST, "machine.key")
    engine.compose("run --rm -T broker init --passphrase-file /dev/stdin", PASSPHRASE)
    engine.compose("up -d broker")
    engine.in_broker("enigmagent secret set API_KEY --domain 127.0.0.1", KEY)
    token = engine.in_broker("enigmagent agent add bot --allow whoami --user 1000")

    def as_agent(arguments):
        return engine.compose(f"run --rm -T {arguments}", ENIGMAGENT_API_TOKEN=token)

    def start_api():
        source = (ROOT / "tests/interop/guest/api.py").read_text()
        engine.podman("exec", "-d", "example-broker-1", "python3", "-c", source, KEY)
        engine.in_broker("curl -s --retry 20 --retry-connrefused 127.0.0.1:8080")

    start_api()
    keyed = "agent call whoami --idempotency-key a"
    assert json.loads(as_agent(keyed))["data"] == {"known": True}
    assert "whoami" in as_agent("agent")
    assert json.loads(as_agent("agent call whoami"))["data"] == {"known": True}
    seen = as_agent("--entrypoint find agent /run/enigmagent -mindepth 1")
    assert seen == "/run/enigmagent/agent.sock"
    assert engine.in_broker("stat -c %u /proc/1") == "3737"
    services = json.loads(engine.compose("config --format json"))["services"]
    assert [volume["source"] for volume in services["agent"]["volumes"]] == ["socket"]
    assert "secrets" not in services["agent"]

    engine.compose("up -d --force-recreate broker")
    engine.in_broker("timeout 60 sh -s", "until enigmagent status; do sleep 0.1; done")
    # The API has gone with the old container, so only a stored result can answer.
    assert json.loads(as_agent(keyed))["data"] == {"known": True}
    start_api()
    assert json.loads(as_agent("agent call whoami"))["data"] == {"known": True}
    engine.in_broker("enigmagent reload")
    assert "ok: no errors" in engine.in_broker("enigmagent doctor")
